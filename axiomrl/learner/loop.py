"""The learner: takes a batch from its source, has its trainer update, and publishes the weights."""

from axiomrl.learner.progress import Progress
from axiomrl.learner.trainer import Trainer
from axiomrl.sources.base import BatchSource


class Learner:
    """A host calls `step` until its `progress` is done."""

    def __init__(self, source: BatchSource, trainer: Trainer, progress: Progress) -> None:
        self._source, self._trainer, self.progress = source, trainer, progress
        source.publish(progress.counters.version, trainer.weights)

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
            progress.count(batch.steps, trainer.gradient_steps - before)
            trainer.after_update(batch.episodes, progress.counters)
            self._source.publish(progress.counters.version, trainer.weights)
            statistics = trainer.review(measured)
        progress.count_samples(batch.episodes, batch.stale_steps, batch.max_lag, batch.node_steps)
        progress.record(statistics | batch.metrics)
