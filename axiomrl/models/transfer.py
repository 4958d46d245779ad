"""Takes a trained policy elsewhere: tells whether it fits another env, and starts another from it."""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

import torch

from axiomrl.config.settings import ModelSettings
from axiomrl.device.staging import Tensors
from axiomrl.envs.spaces.actions import ActionPart
from axiomrl.envs.spaces.layout import Layout
from axiomrl.envs.spaces.nests import spell
from axiomrl.envs.spaces.observations import ObservationPart
from axiomrl.envs.spaces.policy_map import PolicyMap
from axiomrl.errors import SettingsError, nearest
from axiomrl.models.heads.distributions import Categorical, Gaussian
from axiomrl.models.heads.explorers import SquashedHead
from axiomrl.models.keys import entity_sets
from axiomrl.models.policy import Policy
from axiomrl.models.weights import completed

log = logging.getLogger(__name__)

# A network is of no use without the statistics that its inputs were normalised by.
PARTS = {
    "all": ("",),
    "actor": ("inputs", "actor", "head"),
    "critic": ("inputs", "critic", "critics", "value_head", "own_value_head", "returns", "reward_unit"),
    "encoder": ("inputs", "actor.encoder"),
    "normalizers": ("inputs",),
}
FLATTENING = 0.25  # of logits. The likeliest option stays the likeliest.
MOST_NAMED = 5


def lend_parts(policy: Policy, lent: Tensors, lender: Layout, parts: Sequence[str]) -> None:
    """Loads each layer of those parts whose tensors all have a match in `lent`, and logs the others."""
    own = policy.state_dict()
    lent = _with_inputs_of(policy.layout, lent, lender)
    layers = set(map(_layer_of, lent))
    lent = {name: tensor for name, tensor in completed(policy, lent).items() if _layer_of(name) in layers}
    prefixes = [prefix for part in parts for prefix in PARTS.get(part, (part,))]
    for part in parts:
        if part not in PARTS and not any(_is_under(name, [part]) for name in own):
            known = [*PARTS, *dict.fromkeys(map(_layer_of, own))]
            raise SettingsError(f"--init-parts: {part!r} is none of {', '.join(known)}{nearest(part, known)}")
    asked = [name for name in own if _is_under(name, prefixes)]
    unfit = {}
    for name in asked:
        if name not in lent:
            unfit[_layer_of(name)] = "it is new"
        elif own[name].shape != lent[name].shape:
            unfit.setdefault(_layer_of(name), f"{list(own[name].shape)}, not {list(lent[name].shape)}")
    taken = {name: lent[name] for name in asked if _layer_of(name) not in unfit}
    reasons = ", ".join(f"{layer} ({why})" for layer, why in unfit.items())
    if not taken:
        raise SettingsError(
            f"--init-parts: nothing of {', '.join(parts)} fits: {reasons or 'it has no weights'}"
        )
    policy.load_state_dict(own | taken)
    log.info("Took from --init-from: %s.", _layers(taken))
    if unfit:
        log.warning("These do not fit, and start afresh: %s.", reasons)
    if left := [name for name in own if name not in asked]:
        log.info("Not asked for: %s.", _layers(left))


@torch.no_grad()
def reopen_exploration(policy: Policy, fresh: Policy) -> None:
    """Gives a policy the noise that `fresh` starts with. Its greedy actions stay as they are."""
    for own, start in zip(policy.head.modules(), fresh.head.modules(), strict=True):
        if isinstance(own, Gaussian):
            own.scaled_log_std.copy_(start.scaled_log_std)
        elif isinstance(own, Categorical):
            torch._foreach_mul_(list(own.logits.parameters()), FLATTENING)
        elif isinstance(own, SquashedHead):
            for tensor, first in zip(own.moments.parameters(), start.moments.parameters(), strict=True):
                tensor.chunk(2)[1].copy_(first.chunk(2)[1])


def _with_inputs_of(layout: Layout, lent: Tensors, lender: Layout) -> Tensors:
    """Renames the lender's inputs, which are numbered, to the numbers that their keys have in `layout`."""
    places = {part.field: place for place, part in enumerate(layout.observations)}
    renamed = {}
    for name, tensor in lent.items():
        if not (match := re.fullmatch(r"inputs\.(\d+)(\..*)", name)):
            renamed[name] = tensor
        elif (field := lender.observations[int(match[1])].field) in places:
            renamed[f"inputs.{places[field]}{match[2]}"] = tensor
    return renamed


def _is_under(name: str, prefixes: Iterable[str]) -> bool:
    return any(not prefix or f"{name}.".startswith(f"{prefix}.") for prefix in prefixes)


def _layer_of(name: str) -> str:
    return name.rpartition(".")[0]


def _layers(names: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(map(_layer_of, names)))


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
