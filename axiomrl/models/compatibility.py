"""Tells whether the policies of one env can play another, and what differs if not."""

from collections.abc import Iterator
from contextlib import suppress

from axiomrl.config.settings import ModelSettings
from axiomrl.envs.spaces.actions import ActionPart
from axiomrl.envs.spaces.layout import Layout
from axiomrl.envs.spaces.nests import spell
from axiomrl.envs.spaces.observations import ObservationPart
from axiomrl.envs.spaces.policy_map import PolicyMap
from axiomrl.errors import SettingsError
from axiomrl.models.keys import entity_sets

MOST_NAMED = 5


def differences(then: PolicyMap, now: PolicyMap, settings: ModelSettings, critics_too: bool = False) -> str:
    """Why the policies of `then` cannot play `now`, or else "". More agents or set slots are fine."""
    if len(then.roles) != len(now.roles):
        return f"it needs {len(now.roles)} policies, not {len(then.roles)}"
    pairs = zip(then.roles.values(), now.roles.values(), strict=True)
    found = [reason for old, new in pairs for reason in _between(old, new, settings, critics_too)]
    return "; ".join(list(dict.fromkeys(found))[:MOST_NAMED])


def _between(then: Layout, now: Layout, settings: ModelSettings, critics_too: bool) -> Iterator[str]:
    old, new = (_parts_of(layout, settings, critics_too) for layout in (then, now))
    yield from (f"{name} is missing" for name in old if name not in new)
    yield from (f"{name} is new" for name in new if name not in old)
    for name in old:
        if name in new and old[name] != new[name]:
            traits = zip(_traits_of(old[name]).items(), _traits_of(new[name]).values(), strict=True)
            changes = (f"has {what} {value}, not {was}" for (what, was), value in traits if was != value)
            yield f"{name} {next(changes, 'is of another kind')}"[:200]
    if old == new and (list(old) != list(new) or then.actions.nest != now.actions.nest):
        yield "its parts come in another order"
    if then.mask_source != now.mask_source:
        yield f"its action mask is in the {now.mask_source}" if now.mask_source else "it has no action mask"


def _parts_of(
    layout: Layout, settings: ModelSettings, critics_too: bool
) -> dict[str, ObservationPart | ActionPart]:
    of_sets = set()
    with suppress(SettingsError):  # its sets are then among what differs
        of_sets = {part for entity_set in entity_sets(layout, settings) for part in entity_set}
    seen = layout.observations if critics_too else layout.own_parts
    return {
        **{part.field: part.with_slots(-1) if part in of_sets else part for part in seen},
        **{spell("action", part.path): part for part in layout.actions.parts},
    }


def _traits_of(part: ObservationPart | ActionPart) -> dict[str, object]:
    shared = {
        "the shape": part.shape,
        "the numbers of options": part.sizes,
        "the dtype": part.dtype,
        "the first options": part.starts,
    }
    if isinstance(part, ActionPart):
        return shared | {"the lower bounds": part.low, "the upper bounds": part.high}
    return shared | {"the largest value": part.scale}
