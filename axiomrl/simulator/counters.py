"""Sets the count that simulators like Isaac Lab keep of each episode's age."""

from typing import Any

import numpy as np
import torch

from axiomrl.envs.adapters.single import GOLDEN_RATIO
from axiomrl.envs.spaces.nests import is_jax
from axiomrl.simulator.arrays import as_tensor, converter_for


class Stagger:
    """Spreads time-outs over the envs. In lockstep, each batch would see one phase of the task.

    It needs `episode_length_buf`, a tensor of each episode's steps so far. The time limit is the simulator's
    `max_episode_length`, or else the length at which episodes are seen to time out.
    """

    def __init__(self, env: Any) -> None:
        self._env = getattr(env, "unwrapped", env)
        self._limit = int(getattr(self._env, "max_episode_length", 0) or 0)
        self.is_due = False

    def note_reset(self) -> None:
        """All episodes have begun together."""
        self.is_due = hasattr(self._env, "episode_length_buf")

    def note_time_outs(self, lengths: np.ndarray) -> None:
        """Is shown the lengths of episodes that timed out."""
        self._limit = self._limit or int(lengths.max(initial=0))

    def apply(self) -> np.ndarray | None:
        """Ages the episodes once, as soon as the limit is known. Returns flags of the envs that it moved."""
        if not (self.is_due and self._limit):
            return None
        self.is_due = False
        ages = as_tensor(own := self._env.episode_length_buf)
        gained = np.floor(np.arange(len(ages)) * GOLDEN_RATIO % 1 * self._limit)
        aged = (ages + torch.from_numpy(gained).to(ages)) % self._limit
        if is_jax(own):
            self._env.episode_length_buf = converter_for(own)(aged)
        else:
            with torch.inference_mode(ages.is_inference()):
                ages.copy_(aged)
        return gained > 0
