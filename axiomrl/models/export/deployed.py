"""A policy as a plain function from raw observations to the env's greedy actions, fit for export."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from axiomrl.envs.spaces.layout import Fields
from axiomrl.envs.spaces.nests import KeyPath
from axiomrl.envs.spaces.observations import LAST_ACTION, LAST_REWARD, MASK_KEY, TASK
from axiomrl.models import carry
from axiomrl.models.export.decoder import ActionDecoder, DistributionDecoder
from axiomrl.models.inputs import prepared, with_remainders
from axiomrl.models.policy import Policy, Tensors

NARROW_INTEGERS = ("int8", "int16")  # which ONNX Runtime cannot choose between, as a history must


class Deployed(nn.Module):
    """Takes the observation's parts, then any mask, last reward and state, all with a batch axis.

    Gives the action's parts, the next state, and if asked the value and the distribution's parts. Without
    `value`, the critic is left out. The state is the carry as one vector, which starts as zeros. With a
    history, its last element is 1 once the episode has begun.

    A policy with an `act` of the user's is exported whole, with all that it carries.
    The task's number follows the observation if the network or the value needs it, unless `task` fixes it.
    """

    def __init__(
        self, policy: Policy, value: bool = False, distribution: bool = False, task: int | None = None
    ) -> None:
        super().__init__()
        layout = policy.layout
        self._inputs = policy.all_inputs if value else policy.actor_inputs
        self.inputs = nn.ModuleList(self._inputs)
        self.actor = policy.actor
        self.head = policy.head
        self.with_critic = policy if value else None
        self.whole = policy if policy.overrides("act") else None
        self.decoders = nn.ModuleList(ActionDecoder(part, span) for part, span in layout.actions.spans)
        self.distribution = DistributionDecoder(layout.actions) if distribution else None

        self.parts = [source.part for source in self._inputs if source.part.root not in (LAST_ACTION, TASK)]
        observed = self.parts.copy()
        self._task = task
        if layout.tasks and task is None and (value or policy.settings.observe_task):
            self.parts.append(layout.task_part)
        # Many runtimes have no float64, so a part comes in its own dtype only if the network needs that.
        self.wide_parts = [source.part for source in self._inputs if source.needs_remainders]
        self.recurrent_size = policy.state_size if value and policy.actor.core else policy.actor.span.stop
        self.recurrent_size = policy.state_size if self.whole else self.recurrent_size
        self._carry: Fields = {"state": ((self.recurrent_size,), "float32")} if self.recurrent_size else {}
        self.further_carry = _changed_by_greedy_acting(policy) if self.whole else {}
        self._carry |= self.further_carry
        self._blank = policy.blank_rows(1) if self.whole else {}  # for what it is not given
        of_layout = carry.carry_fields({}, layout)
        if layout.last_action:
            self._carry[carry.ACTION_HISTORY] = of_layout[carry.ACTION_HISTORY]
        for part in observed if layout.history > 1 else ():
            for stored in part.with_remainders if part in self.wide_parts else [part]:
                shape, dtype = of_layout[stored.field + carry.HISTORY]
                dtype = "int32" if dtype in NARROW_INTEGERS else dtype
                self._carry[stored.field + carry.HISTORY] = shape, dtype
        self._sizes = [math.prod(shape) for shape, _ in self._carry.values()] + [1] * (layout.history > 1)
        self.state_size = sum(self._sizes)
        extras = [MASK_KEY] * bool(layout.mask_source) + [LAST_REWARD] * layout.last_action
        extras += ["state"] * bool(self.state_size)
        self.fields = [part.field for part in self.parts] + extras  # of a slot, one for each input
        self.input_names = [_named(part.root, part.path) for part in self.parts] + extras
        self.output_names = [_named("action", part.path) for part in layout.actions.parts]
        self.output_names += ["next_state"] * bool(self.state_size) + ["value"] * value
        for action in layout.actions.parts if distribution else ():
            kinds = ["probabilities"] if action.sizes else ["mean", "std"]
            self.output_names += [_named(kind, action.path) for kind in kinds]

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        (action, further, _), next_carry = carry.step(
            self._decide, *self.unpack(dict(zip(self.fields, inputs, strict=True)))
        )
        return *(decode(action) for decode in self.decoders), *self.pack(next_carry), *further

    def unpack(self, given: Tensors) -> tuple[Tensors, Tensors]:
        """Splits the inputs, by their fields, into rows and a carry."""
        rows = self.as_stored(given)
        if self._task is not None:
            first = given[self.fields[0]]
            rows[TASK] = torch.full((first.shape[0],), self._task, dtype=torch.int64)
        if not self.state_size:
            return rows, {}
        pieces = rows.pop("state").split(self._sizes, 1)
        unpacked = {
            name: piece.reshape(-1, *shape).to(getattr(torch, dtype))
            for (name, (shape, dtype)), piece in zip(self._carry.items(), pieces, strict=False)
        }
        has_history = len(pieces) > len(unpacked)
        first = pieces[-1][:, 0] <= 0 if has_history else torch.zeros_like(pieces[0][:, 0], dtype=torch.bool)
        return rows | {"episode_start": first}, unpacked

    def pack(self, next_carry: Tensors) -> list[Tensor]:
        """The next state, in a list that is empty if there is none."""
        pieces = [next_carry[name][:, None].flatten(1).float() for name in self._carry]
        pieces += [torch.ones_like(pieces[0][:, :1])] if len(self._sizes) > len(pieces) else []
        return [torch.cat(pieces, 1)] if pieces else []

    def _decide(self, rows: Tensors) -> tuple[Tensor, list[Tensor], Any]:
        """Returns the actions, the further outputs and the next recurrent state."""
        if self.whole:
            return self._decide_as(self.whole, rows)
        parts, mask = prepared(self._inputs, rows), rows.get(MASK_KEY)
        features, state = self.actor.step(parts, rows)
        action, _ = self.head.act(features, mask, None, greedy=True)
        further = []
        if self.with_critic:
            further.append(self.with_critic.env_value(rows))
            if state is not None:
                state = torch.cat([state, *self.with_critic.further_states(parts, rows)], 1)
        for part in self.distribution(self.head.distribution(features, mask)) if self.distribution else ():
            further += part
        return action, further, state

    def _decide_as(self, policy: Policy, rows: Tensors) -> tuple[Tensor, list[Tensor], Any]:
        count = rows[self.fields[0]].shape[0]
        rows = {name: row.expand(count, *row.shape[1:]) for name, row in self._blank.items()} | rows
        action, _, state = policy.act(rows, None, True)
        further = [policy.env_value(rows)] if self.with_critic else []
        for part in self.distribution(policy.distribution(rows)) if self.distribution else ():
            further += part
        return action, further, state

    def as_stored(self, given: Tensors) -> Tensors:
        """Replaces each wide part by its float32 and its remainders, and widens narrow integers."""
        narrow = (part.field for part in self.parts if part.dtype in NARROW_INTEGERS)
        given = given | {field: given[field].int() for field in narrow}
        for part in self.wide_parts:
            given |= with_remainders(part, given[part.field])
        return given


def _changed_by_greedy_acting(policy: Policy) -> Fields:
    """What it carries beside its `state`, less what it hands on untouched, which stays zero."""
    rows = policy.blank_rows(2)
    held = carry.carried_by(policy.act(rows, None, True).state)
    recurrent = "state" if policy.state_size else None
    return {
        name: own
        for name, own in policy.carried.items()
        if name != recurrent and held[name] is not rows[name]
    }


def _named(whole: str, path: KeyPath) -> str:
    return ".".join([whole, *map(str, path)])
