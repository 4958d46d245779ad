"""The learner: takes a batch from its source, has its trainer update, and publishes the weights."""

from collections.abc import Callable

import numpy as np

from axiomrl.learner.progress import Progress
from axiomrl.learner.trainer import Trainer
from axiomrl.sources.base import Batch, BatchSource


class NoSource:
    """The source of a run that learns from a dataset alone. Its batches are empty."""

    def next_batch(self) -> Batch:
        return Batch({}, dict, 0, [], metrics={"policy_lag": 0})

    def publish(self, version: int, weights: Callable[[], np.ndarray]) -> None:
        """Nothing samples with the weights."""

    def close(self) -> None:
        """It has no envs."""


class Learner:
    """A host calls `step` until its `progress` is done.

    With no source, the run's steps are the samples trained on: `batch_size` for each gradient step.
    """

    def __init__(
        self, source: BatchSource | None, trainer: Trainer, progress: Progress, batch_size: int = 0
    ) -> None:
        self.progress = progress
        self._source = source or NoSource()
        self._trainer = trainer
        self._steps_per_gradient_step = 0 if source else batch_size
        self._source.publish(progress.counters.version, trainer.weights)

    def close(self) -> None:
        """Closes its source, once the run is saved."""
        self._source.close()

    def step(self) -> None:
        """Learns from the next batch, if there is one yet."""
        if (batch := self._source.next_batch()) is None:
            return
        trainer, progress = self._trainer, self.progress
        with progress.meter:
            before = trainer.gradient_steps
            measured = trainer.update(batch.tensors, progress.begin_update(), progress.should_stop)
            made = trainer.gradient_steps - before
            progress.count(batch.steps + made * self._steps_per_gradient_step, made)
            trainer.after_update(batch.episodes, progress.counters)
            self._source.publish(progress.counters.version, trainer.weights)
            statistics = trainer.review(measured)
        progress.count_samples(batch.episodes, batch.stale_steps, batch.max_lag, batch.node_steps)
        progress.record(statistics | batch.metrics)
