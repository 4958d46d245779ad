"""A policy that carries its own recurrent state from step to step, for use outside of training."""

from typing import Any

import torch
from torch import Tensor

from axiomrl.models.policy import Policy, Tensors

EVERY = slice(None)


class StatefulPolicy:
    """Keeps a state for each of `columns` episodes. Rows [N, ...] belong to the columns given with them."""

    def __init__(self, policy: Policy, columns: int) -> None:
        self.policy = policy
        self._state = torch.zeros(columns, policy.state_size, device=next(policy.parameters()).device)

    def clear(self, columns: Any = EVERY) -> None:
        """Starts new episodes in those columns."""
        self._state[columns] = 0

    def act(
        self, rows: Tensors, greedy: bool, rng: torch.Generator | None = None, columns: Any = EVERY
    ) -> Tensor:
        """Returns the actions, and moves the states on."""
        action, _, state = self.policy.act(self.with_state(rows, columns), rng, greedy)
        if state is not None:
            self._state[columns] = state
        return action

    def with_state(self, rows: Tensors, columns: Any = EVERY) -> Tensors:
        """The rows as the policy takes them."""
        state = self._state[columns]
        return rows | {"state": state, "final": state.new_zeros(len(state), dtype=torch.bool)}
