"""Takes a trained policy elsewhere: tells whether it fits another env, and starts another from it."""

import logging
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch

from axiomrl.config.settings import ModelSettings
from axiomrl.device.staging import Tensors
from axiomrl.envs.spaces.actions import ActionPart
from axiomrl.envs.spaces.layout import Layout
from axiomrl.envs.spaces.nests import spell
from axiomrl.envs.spaces.observations import TASK, ObservationPart
from axiomrl.envs.spaces.policy_map import PolicyMap
from axiomrl.errors import SettingsError, nearest
from axiomrl.models.encoders import PartEncoder
from axiomrl.models.heads.distributions import Categorical, Gaussian
from axiomrl.models.heads.explorers import SquashedHead
from axiomrl.models.inputs import Input, make_inputs
from axiomrl.models.keys import critic_only_parts, entity_sets
from axiomrl.models.policy import Policy, Trunk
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
OF_ACTIONS = ("head", "critics.weights", "critics.biases")  # which know the parts of an action by their order
FLATTENING = 0.25  # of logits. The likeliest option stays the likeliest.
MOST_NAMED = 5


def lend_parts(
    policy: Policy, lent: Tensors, lender: Layout, settings: ModelSettings, parts: Sequence[str]
) -> None:
    """Loads each layer of those parts whose tensors all have a match in `lent`, and logs the others.

    `lender` and `settings` are the layout and the model that those weights were trained with.
    """
    own = policy.state_dict()
    lent = _with_inputs_of(policy.layout, lent, lender)
    prefixes = [prefix for part in parts for prefix in PARTS.get(part, (part,))]
    if settings.observe_task and policy.settings.observe_task and lender.tasks != policy.layout.tasks:
        lent = _with_tasks_of(policy, lent, lender, settings, prefixes)
        lender = replace(lender, tasks=policy.layout.tasks)
    layers = set(map(_layer_of, lent))
    lent = {name: tensor for name, tensor in completed(policy, lent).items() if _layer_of(name) in layers}
    for part in parts:
        if part not in PARTS and not any(_is_under(name, [part]) for name in own):
            known = [*PARTS, *dict.fromkeys(map(_layer_of, own))]
            raise SettingsError(f"--init-parts: {part!r} is none of {', '.join(known)}{nearest(part, known)}")
    asked = [name for name in own if _is_under(name, prefixes)]
    unfit = {}
    grouped = [name for name in asked if not _is_under(name, set(parts) - PARTS.keys())]
    for place, trunk, then, now in _trunks(policy, lender, settings):
        if not _are_other_inputs(then, now):
            continue
        if first := _first_layer_by_key(trunk, then, now):
            name = f"{place}.encoder.{first}.weight"
            if name in lent and (moved := _columns_by_key(lent[name], then, now, trunk.encoder)) is not None:
                lent[name] = moved
            else:
                unfit[_layer_of(name)] = "it reads other parts of the observation"
        elif [*then] != [*now][: len(then)] and any(_is_under(name, [place]) for name in grouped):
            raise SettingsError(
                f"--init-parts: {place} read the keys {[*then]}, and now reads {[*now]}. Its weights cannot "
                "be matched by key, so name the modules to take, such as actor.core"
            )
    actions = [[part.path for part in layout.actions.parts] for layout in (lender, policy.layout)]
    for name in asked:
        if actions[0] != actions[1] and max(map(len, actions)) > 1 and _is_under(name, OF_ACTIONS):
            unfit[_layer_of(name)] = "the action has other parts"
        elif name not in lent:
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
    places = {part.field: place for place, part in enumerate(layout.read_parts)}
    renamed = {}
    for name, tensor in lent.items():
        if not (match := re.fullmatch(r"inputs\.(\d+)(\..*)", name)):
            renamed[name] = tensor
        elif (field := lender.read_parts[int(match[1])].field) in places:
            renamed[f"inputs.{places[field]}{match[2]}"] = tensor
    return renamed


def _with_tasks_of(
    policy: Policy, lent: Tensors, lender: Layout, settings: ModelSettings, prefixes: list[str]
) -> Tensors:
    """Moves each task's weights to the number that its name has now. A new task's have no effect."""
    lent, count = dict(lent), len(lender.tasks)
    numbers = [[*lender.tasks, task].index(task) for task in policy.layout.tasks]  # `count` for a new one
    unmatched = []
    for place, trunk, then, now in _trunks(policy, lender, settings):
        first = _first_layer_by_key(trunk, then, now)
        name, gains = f"{place}.encoder.{first}.weight", f"{place}.task_gains"
        images = getattr(trunk.encoder, "image_keys", ())
        sizes = {key: math.prod(own.shape) for key, own in then.items() if key not in images}
        if name not in lent or lent[name].shape[1] != sum(sizes.values()):
            unmatched.append(place.partition(".")[0])
            continue
        columns = dict(zip(sizes, lent[name].split([*sizes.values()], 1), strict=True))
        columns[TASK] = torch.nn.functional.pad(columns[TASK], (0, 1))[:, numbers]
        lent[name] = torch.cat([*columns.values()], 1)
        if gains in lent:
            lent[gains] = torch.cat([lent[gains], torch.ones_like(lent[gains][:1])])[numbers]
    taken = [name for name in lent if _is_under(name, prefixes)]
    asked = [module for module in unmatched if any(_is_under(name, [module]) for name in taken)]
    if asked and len(numbers) == count:  # otherwise, those layers do not fit
        raise SettingsError(
            f"tasks are known to the {asked[0]} only by their order, which was {', '.join(lender.tasks)}. "
            "Give --tasks those names in that order, or leave that part out of --init-parts."
        )
    return lent


def _trunks(
    policy: Policy, lender: Layout, settings: ModelSettings
) -> Iterator[tuple[str, Trunk, dict[str, Input], dict[str, Input]]]:
    """Each trunk's name, itself, and its inputs by key: the lender's, and its own."""
    earlier, hidden = make_inputs(lender, settings), critic_only_parts(lender, settings)
    for place, trunk in policy.named_modules():
        if isinstance(trunk, Trunk):
            is_actor = trunk is policy.actor
            then = {own.part.key: own for own in earlier if not (is_actor and own.part in hidden)}
            now = {own.part.key: own for own in (policy.actor_inputs if is_actor else policy.all_inputs)}
            yield place, trunk, then, now


def _are_other_inputs(then: dict[str, Input], now: dict[str, Input]) -> bool:
    shapes = [[(key, own.shape) for key, own in inputs.items()] for inputs in (then, now)]
    is_one_part = len(then) == len(now) == 1 and (then.keys() == now.keys() or "" in then | now)
    return shapes[0] != shapes[1] and not is_one_part


def _first_layer_by_key(trunk: Trunk, then: dict[str, Input], now: dict[str, Input]) -> str:
    """The name of the one layer that knows the flat parts by their order, or "" if there is no such one."""
    images = [[key for key, own in inputs.items() if own.part.is_spatial] for inputs in (then, now)]
    return (
        "mlp.0"
        if isinstance(trunk.encoder, PartEncoder) and trunk.encoder.mlp and images[0] == images[1]
        else ""
    )


def _columns_by_key(
    weight: torch.Tensor, then: dict[str, Input], now: dict[str, Input], encoder: Any
) -> torch.Tensor | None:
    """A first layer's weight with each part's columns in their new place, or None if no part is left.

    A new part gets zeros, so that it changes nothing until it is learned.
    """
    sizes = {key: math.prod(own.shape) for key, own in then.items() if key not in encoder.image_keys}
    kept = [key for key in encoder.flat_keys if key in sizes and then[key].shape == now[key].shape]
    if not kept or weight.shape[1] != sum(sizes.values()):
        return None
    columns = dict(zip(sizes, weight.split([*sizes.values()], 1), strict=True))
    blank = {key: weight.new_zeros(len(weight), math.prod(now[key].shape)) for key in encoder.flat_keys}
    return torch.cat([columns[key] if key in kept else blank[key] for key in encoder.flat_keys], 1)


def lending_role(then: PolicyMap, now: PolicyMap, role: int) -> int | None:
    """The role of `then` that has this one's name, or played its agents, or is the only one."""
    name = list(now.roles)[role]
    if name in then.roles:
        return list(then.roles).index(name)
    played = {then.agents[agent] for agent, own in now.agents.items() if own == role and agent in then.agents}
    return played.pop() if len(played) == 1 else 0 if len(then.roles) == 1 else None


def in_order_of(then: PolicyMap, now: PolicyMap) -> PolicyMap:
    """`now`, with its policies and its observations' parts in the order that the weights of `then` know."""
    lenders = [lending_role(then, now, role) for role in range(len(now.roles))]
    roles = {}
    for (name, layout), lender in zip(now.roles.items(), lenders, strict=True):
        known = [] if lender is None else [part.field for part in then.layouts[lender].own_parts]
        parts = sorted(layout.own_parts, key=lambda part: [*known, part.field].index(part.field))
        roles[name] = replace(layout, observations=(*parts, *layout.global_parts))
    if len(then.roles) != len(roles) or {*lenders} != {*range(len(roles))}:
        return replace(now, roles=roles)
    ordered = dict(list(roles.items())[lenders.index(place)] for place in range(len(roles)))
    return replace(
        now, roles=ordered, agents={agent: lenders[role] or 0 for agent, role in now.agents.items()}
    )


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
    pairs = zip(then.roles.values(), in_order_of(then, now).roles.values(), strict=True)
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
    seen = [part.as_floats for part in (layout.observations if critics_too else layout.own_parts)]
    return {
        **{part.field: part.with_slots(-1) if part in of_sets else part for part in seen if part.is_read},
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
    return shared | {"the largest value": part.scale, "the range of ids": part.id_range}
