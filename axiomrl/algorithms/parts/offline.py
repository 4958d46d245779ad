"""The update of the offline algorithms. Such a run counts the samples that it trains on as its steps."""

from collections.abc import Callable

import torch
from torch.utils._pytree import tree_map

from axiomrl.algorithms.parts.base import never
from axiomrl.algorithms.parts.from_replay import FromReplay
from axiomrl.models.policy import ActorCriticPolicy, Tensors
from axiomrl.replay.store import Minibatch, Replay

STEPS_PER_UPDATE = 16  # gradient steps; between two updates, the learner may report, save or stop
SURVEYED_BYTES, MOST_SURVEYED = 100_000_000, 100_000


class Offline(FromReplay):
    """Trains on a dataset alone. A subclass gives `learn`. An online run can start from the policy."""

    learns_from = "dataset"
    dataset: Replay
    dataset_share = 1
    policy: ActorCriticPolicy

    def survey(self) -> Minibatch:
        """Fits the normalisers once to a sample of the dataset, and returns that sample as arrays.

        This runs on the CPU, before a new run's first update.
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
