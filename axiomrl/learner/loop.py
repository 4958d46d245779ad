"""The learner: takes a batch from its source, has its trainer update, and publishes the weights."""

from axiomrl.learner.progress import Progress
from axiomrl.learner.trainer import Trainer
from axiomrl.replay.store import Replay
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


class OfflineLearner:
    """Its steps are the samples that it has trained on, `rows` for each gradient step."""

    def __init__(self, dataset: Replay, rows: int, trainer: Trainer, progress: Progress) -> None:
        self._dataset, self._rows, self._trainer, self.progress = dataset, rows, trainer, progress

    def close(self) -> None:
        """It has nothing to close."""

    def step(self) -> None:
        """Makes one update."""
        trainer, progress = self._trainer, self.progress
        with progress.meter:
            before = trainer.gradient_steps
            measured = trainer.update(self._dataset, progress.begin_update(), progress.should_stop)
            made = trainer.gradient_steps - before
            progress.count(made * self._rows, made)
            statistics = trainer.review(measured)
        progress.record(statistics | {"policy_lag": 0})
