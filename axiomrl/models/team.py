"""The torch policies of all of an env's agents, acting on a whole row of a batch of envs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from axiomrl.device.graphs import Graphed
from axiomrl.device.staging import Tensors
from axiomrl.envs.spaces.observations import TASK
from axiomrl.envs.spaces.policy_map import PolicyMap
from axiomrl.models.carry import Memory, carried_by, carry_fields, needed_by
from axiomrl.models.encoders import in_eval_mode
from axiomrl.models.policy import Policy


def samples(policy: Policy) -> bool:
    """Whether it learns a distribution of actions, which may play better than its likeliest action."""
    return getattr(getattr(policy, "head", None), "samples", True)


class Team:
    """Acts with the policies' weights as they are at each call, and remembers each column's episode.

    `cast` has the policy of each agent, where the map has another. An `algorithm` adds its extra fields.
    `task` is the number of the task that policies are told, where the rows do not hold one.
    """

    def __init__(
        self,
        policy_map: PolicyMap,
        policies: Sequence[Policy],
        columns: int,
        *,
        greedy: bool = False,
        rng: torch.Generator | None = None,
        cast: list[int] | None = None,
        algorithm: Any = None,
        cuda_graphs: bool | None = False,
        task: int = 0,
    ) -> None:
        self.policies = policies
        self.device = next(policies[0].parameters()).device
        self.extra_fields = algorithm.extra_field_shapes(policies[0]) if algorithm else {}
        layout = policies[0].layout
        self._policy_map = policy_map = policy_map.stacked(layout.history, layout.last_action)
        self._algorithm = algorithm
        self._greedy = greedy
        self._rng = rng
        carry = carry_fields(policies[0].carried, policy_map)
        self.memory = Memory(carry, columns, torch.zeros((), device=self.device))
        self._inputs = [*policy_map.stacked(1).fields, *needed_by(carry)]
        self._outputs = ["action", "log_prob", *self.extra_fields]
        cast = cast or policy_map.policy_of_column
        owners = np.resize(cast, columns)
        self._shares = []  # of each policy: its place in the map, its columns, and the parts that stay blank
        for index, policy in enumerate(policies):
            place = policy_map.policy_of_column[cast.index(index)]
            own = torch.from_numpy(np.flatnonzero(owners == index)).to(self.device)
            missing = policy.layout.fields.keys() - policy_map.layouts[place].fields.keys()
            blanks = policy.blank_rows(len(own)) if missing else {}  # as a central critic's may be
            if TASK in missing:
                blanks[TASK].fill_(task)
            self._shares.append((place, own, {name: blanks[name] for name in missing}))
        code = [*policies, *([algorithm] if self.extra_fields else [])]
        state = list(self.memory.arrays.values())
        self._graphed_step = Graphed(self._step, "inference", self.device, cuda_graphs, code, state)

    @torch.no_grad()
    def act(self, row: Tensors) -> Tensors:
        """Returns the action, its log-probability and the extra fields. They last until the next call."""
        return self._graphed_step({name: row[name] for name in self._inputs})

    @torch.no_grad()
    def play(self, row: dict[str, Any], due: np.ndarray) -> Tensor:
        """Returns actions for a row of arrays or tensors. Only the columns that are `due` remember it."""
        seats = torch.from_numpy(np.where(due, np.arange(len(due)), -1)).to(self.device)
        with in_eval_mode(*self.policies):
            return self._step({name: torch.as_tensor(row[name]) for name in self._inputs}, seats)["action"]

    def _step(self, row: Tensors, seats: Any = slice(-1)) -> Tensors:
        decided = self.memory.step(self._decide, row, seats)[2]
        return {name: decided[name] for name in self._outputs}

    def _decide(self, row: Tensors) -> tuple[Tensor, Tensor, Tensors]:
        """Returns a decision whose state has all that was decided, by name."""
        whole: Tensors = {}
        for policy, (place, columns, blanks) in zip(self.policies, self._shares, strict=True):
            own = self._policy_map.view(place, row)
            if len(self.policies) == 1:
                whole = self._decision(policy, own | blanks)
                break
            decided = self._decision(policy, {name: values[columns] for name, values in own.items()} | blanks)
            for name, values in decided.items():
                if name not in whole:
                    whole[name] = values.new_zeros(len(row[self._inputs[0]]), *values.shape[1:])
                whole[name].index_copy_(0, columns, values)
        return whole["action"], whole["log_prob"], whole

    def _decision(self, policy: Policy, rows: Tensors) -> Tensors:
        action, log_prob, state = decision = policy.act(rows, self._rng, self._greedy)
        if missing := self._policy_map.action_size - action.shape[1]:
            action = torch.nn.functional.pad(action, (0, missing))
        extra = self._algorithm.extra_fields(policy, rows, decision) if self.extra_fields else {}
        return {"action": action, "log_prob": log_prob} | extra | carried_by(state)
