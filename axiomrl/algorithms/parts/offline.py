"""The update that learns from a dataset: a replay that is filled once. Its steps are samples trained on."""

from collections.abc import Callable

import numpy as np
import torch

from axiomrl.algorithms.parts.from_replay import FromReplay
from axiomrl.models.policy import ActorCriticPolicy, Tensors
from axiomrl.replay.store import Transitions

STEPS_PER_UPDATE = 16  # gradient steps between two looks at the clock
SURVEYED_BYTES, MOST_SURVEYED = 100_000_000, 100_000


class Offline(FromReplay):
    """Trains an actor-critic policy, which an on-policy run can start from."""

    learns_from = "dataset"
    policy: ActorCriticPolicy

    def survey(self) -> Transitions:
        """Sets the normalisers, for good, from a sample. Comes before a new run's first update."""
        count = min(MOST_SURVEYED, 1 + SURVEYED_BYTES // self._row_bytes)
        sample = self.replay.sample(count, 1, 1, np.random.default_rng(self.settings.seed))
        rows = {name: torch.from_numpy(each[None]) for name, each in sample.rows.items()}
        self.policy.observe(rows | {"valid": torch.ones(1, count, dtype=torch.bool)})
        return sample

    def update(self, batch: Tensors, progress: float, should_stop: Callable[[], bool] = bool) -> Tensors:
        return self._practise(STEPS_PER_UPDATE, progress, should_stop=bool)
