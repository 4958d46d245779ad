"""The observation parts that settings name by their keys. It needs no torch."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from axiomrl.config.settings import ModelSettings
from axiomrl.envs.spaces.layout import Layout
from axiomrl.envs.spaces.observations import ObservationPart
from axiomrl.envs.spaces.selection import WHOLE, is_below
from axiomrl.errors import SettingsError, nearest

PRESENCE_NAME = re.compile(r"(?!.*pad).*(mask|presen|exist|(?<!in)(valid|visible|active)|alive|filled)", re.I)


class EntitySet(NamedTuple):
    """A part [slots, features], and what flags the filled slots: a part [slots], a column, or nothing."""

    entities: ObservationPart
    presence: ObservationPart | int | None


def parts_named(layout: Layout, keys: Iterable[str], setting: str) -> list[ObservationPart]:
    """The parts at or below those keys."""
    found: list[ObservationPart] = []
    for key in keys:
        matches = [part for part in layout.read_parts if is_below(part.key, key)]
        if not matches and key != WHOLE:
            known = [part.key or WHOLE for part in layout.read_parts]
            raise SettingsError(f"{setting}: {key!r} is not among the keys {known}{nearest(key, known)}")
        found += matches or [part for part in layout.own_parts if part.is_read]
    return found


def critic_only_parts(layout: Layout, settings: ModelSettings) -> list[ObservationPart]:
    """The parts that the actor must not see. A critic that shares its encoder does not see them either."""
    found = [*layout.global_parts, *parts_named(layout, settings.critic_keys, "critic_keys")]
    if set(found) == set(layout.read_parts):
        raise SettingsError("--critic-keys must leave the actor something to see")
    return found


def entity_sets(layout: Layout, settings: ModelSettings) -> list[EntitySet]:
    """The sets that a set encoder reads: those that its `masks` name, or else each part with two axes."""
    users = [trunk for trunk in (settings, settings.of_critic()) if trunk.encoder == "set"]
    if not users:
        return []
    masks = users[0].encoder_kwargs.get("masks") or users[-1].encoder_kwargs.get("masks")
    if masks is None:
        tables = [part for part in layout.read_parts if part.kind == "vector" and len(part.frame) == 2]
        if not tables:
            raise SettingsError("--encoder set needs a Box of the shape [slots, features] in the observation")
        return [EntitySet(part, _presence_of(part, layout)) for part in tables]
    if not isinstance(masks, dict):
        raise SettingsError('masks must map entities to their presence, as in {"coins": "coin_present"}')
    return [_named_set(layout, key, mask) for key, mask in masks.items()]


def check_presence(layout: Layout, settings: ModelSettings) -> None:
    """Refuses, for a new run, flags that fit a set but may mean something else, such as `is_enemy`."""
    if any(trunk.encoder_kwargs.get("masks") for trunk in (settings, settings.of_critic())):
        return
    for entities, presence in entity_sets(layout, settings):
        if isinstance(presence, ObservationPart) and not PRESENCE_NAME.match(presence.key):
            raise _unknown_presence(entities)


def _presence_of(entities: ObservationPart, layout: Layout) -> ObservationPart:
    fitting = [
        part for part in layout.read_parts if part.kind == "vector" and part.frame == entities.frame[:1]
    ]
    flags = [part for part in fitting if part.is_flags or "mask" in part.key or "presen" in part.key]
    stem = entities.key.rpartition(".")[0] or entities.key.removesuffix("s")
    rivals = [
        part for part in layout.read_parts if len(part.frame) == 2 and part.frame[0] == entities.frame[0]
    ]
    for candidates in ([part for part in flags if part.key.startswith(stem)], flags * (len(rivals) == 1)):
        if len(candidates) == 1:
            return candidates[0]
    raise _unknown_presence(entities)


def _unknown_presence(entities: ObservationPart) -> SettingsError:
    return SettingsError(
        f"--encoder set cannot tell which slots of {entities.field} are filled. Say so with --encoder-kwargs "
        f"""'{{"masks": {{"{entities.key or WHOLE}": MASK}}}}', where MASK is a key, the number of a """
        "column, or null if all are"
    )


def _named_set(layout: Layout, key: str, mask: Any) -> EntitySet:
    entities, *others = parts_named(layout, [key], "masks")
    if others or entities.sizes or entities.id_range or len(entities.frame) != 2:
        raise SettingsError(f"masks: {key!r} must be a Box of the shape [slots, features]")
    slots, features = entities.frame
    if mask is None or (type(mask) is int and -features <= mask < features):
        return EntitySet(entities, mask)
    if isinstance(mask, str):
        presence, *others = parts_named(layout, [mask], "masks")
        if not others and not (presence.sizes or presence.id_range) and presence.frame == (slots,):
            return EntitySet(entities, presence)
    raise SettingsError(
        f"masks: {mask!r} must be the key of {slots} flags, or one of the {features} columns of {key!r}"
    )
