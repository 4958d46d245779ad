"""Spreads a simulator's time-outs over its envs. In lockstep, each batch would see one phase of the task."""

from typing import Any

import torch
from torch import Tensor

from axiomrl.envs.adapters.single import GOLDEN_RATIO
from axiomrl.envs.spaces.nests import is_jax
from axiomrl.simulator.arrays import as_tensor, converter_for


class Stagger:
    """For a simulator with Isaac Lab's `episode_length_buf`, a tensor of each episode's steps so far.

    The time limit is its `max_episode_length`, or else the length at which episodes are seen to time out.
    """

    def __init__(self, env: Any) -> None:
        self._env = getattr(env, "unwrapped", env)
        self._limit = int(getattr(self._env, "max_episode_length", 0) or 0)
        self.is_due = False

    def note_reset(self) -> None:
        """All episodes have begun together."""
        self.is_due = hasattr(self._env, "episode_length_buf")

    def note_lengths(self, timed_out: Tensor) -> None:
        """Is shown the lengths [T, N] at which episodes timed out, with 0 elsewhere."""
        self._limit = self._limit or int(timed_out.max())

    def apply(self) -> Tensor | None:
        """Ages the episodes once, as soon as the limit is known. Returns flags [N] of those that it moved."""
        if not (self.is_due and self._limit):
            return None
        self.is_due, ages = False, as_tensor(own := self._env.episode_length_buf)
        shares = (torch.arange(len(ages), dtype=torch.float64) * GOLDEN_RATIO % 1).to(ages.device)
        gained = (shares * self._limit).floor().to(ages.dtype)
        aged = (ages + gained) % self._limit
        if is_jax(own):
            self._env.episode_length_buf = converter_for(own)(aged)
        else:
            with torch.inference_mode(ages.is_inference()):
                ages.copy_(aged)
        return gained > 0
