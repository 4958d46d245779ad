"""A trained policy, for use one observation at a time."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from axiomrl.envs.layout import Arrays, as_numpy
from axiomrl.envs.observations import MASK_KEY
from axiomrl.envs.spaces import pick
from axiomrl.experiment.checkpoints import Checkpoint, open_checkpoint
from axiomrl.experiment.job import new_policy
from axiomrl.models.policy import Policy, Tensors


def load(run: str | os.PathLike[str], best: bool = False) -> "Agent":
    """The agent of a run's latest or best checkpoint, or of a checkpoint file. Needs no env and no GPU."""
    return Agent(trained_policy(open_checkpoint(Path(run), best)))


def trained_policy(checkpoint: Checkpoint) -> Policy:
    policy = new_policy(checkpoint.layout, checkpoint.config)
    policy.load_state_dict(checkpoint.algorithm["policy"])
    return policy.eval().requires_grad_(False)


class Agent:
    """Takes the env's raw observations. Made by `load`."""

    def __init__(self, policy: Policy) -> None:
        self._policy, self._layout = policy, policy.layout
        self.reset()

    def reset(self) -> None:
        """Starts a new episode: clears the recurrent state."""
        self._state: torch.Tensor | None = torch.zeros(1, self._policy.state_size)

    def act(self, observation: Any, mask: Any = None, stochastic: bool = False) -> Any:
        """An action of the env's space: the likeliest, or a sample. `mask` flags the legal options."""
        rows = self._rows(observation, needs_critic=False)
        if mask is None and self._layout.mask_source == "observation":
            mask = observation[MASK_KEY]
        if mask is not None:
            masked = replace(self._layout, mask_source="info")
            rows[MASK_KEY] = masked.empty_rows(1)[MASK_KEY]
            masked.write_mask(rows, 0, mask)
        action, _, self._state = self._policy.act(self._tensors(rows), greedy=not stochastic)
        return self._layout.actions.one_by_one(action.numpy())[0]

    def value(self, observation: Any) -> float:
        """The discounted return that the critic expects. With recurrence, ask before `act`."""
        return self._policy.value(self._tensors(self._rows(observation, needs_critic=True))).item()

    def _rows(self, observation: Any, needs_critic: bool) -> Arrays:
        rows = {}
        for part in self._layout.observations:
            try:
                values = np.array(as_numpy(pick(observation, part.path)), part.dtype)
            except (KeyError, IndexError, TypeError):
                if needs_critic or part not in self._policy.critic_only:
                    raise ValueError(f"{part.field} is missing") from None
                values = np.array(part.starts or np.zeros(part.shape), part.dtype).reshape(part.shape)
            if values.shape != part.shape:
                raise ValueError(f"{part.field} must have the shape {part.shape}, not {values.shape}")
            rows[part.field] = values[None]
        return rows

    def _tensors(self, rows: Arrays) -> Tensors:
        tensors = {name: torch.from_numpy(array) for name, array in rows.items()}
        if self._state is not None:
            tensors |= {"state": self._state, "final": torch.zeros(1, dtype=torch.bool)}
        return tensors
