"""The update that learns from a dataset: all of each minibatch comes from it. Its steps are samples."""

from collections.abc import Callable

import torch
from torch.utils._pytree import tree_map

from axiomrl.algorithms.parts.base import never
from axiomrl.algorithms.parts.from_replay import FromReplay
from axiomrl.models.policy import ActorCriticPolicy, Tensors
from axiomrl.replay.store import Minibatch, Replay

STEPS_PER_UPDATE = 16  # gradient steps between two looks at the clock
SURVEYED_BYTES, MOST_SURVEYED = 100_000_000, 100_000


class Offline(FromReplay):
    """Trains a policy that a run which samples can start from. A subclass gives `learn`."""

    learns_from = "dataset"
    dataset: Replay
    dataset_share = 1
    policy: ActorCriticPolicy

    def survey(self) -> Minibatch:
        """Sets the normalisers, for good, from a sample, which it returns as arrays.

        It comes before a new run's first update, and on the CPU.
        """
        count = min(MOST_SURVEYED, 1 + SURVEYED_BYTES // self._row_bytes)
        rng = torch.Generator().manual_seed(self.settings.seed)
        places = self.dataset.draw(torch.rand(2, count, generator=rng, dtype=torch.float64))
        sample = self.dataset.transitions(places, n_step=1, gamma=1)
        rows = {name: values[None] for name, values in sample.rows.items()}
        self.policy.observe(rows | {"valid": torch.ones(1, count, dtype=torch.bool)})
        return tree_map(torch.Tensor.numpy, sample)

    def update(self, batch: Tensors, progress: float, should_stop: Callable[[], bool] = never) -> Tensors:
        """Makes some gradient steps. The `batch` is empty, since nothing samples."""
        block = self._block_size()
        steps = max(1, STEPS_PER_UPDATE // block) * block if self._graphed_block.is_on else STEPS_PER_UPDATE
        return self._train_on_replay(steps, block, progress, should_stop)
