"""The learner: takes a batch from its source, has its trainer update, and publishes the weights."""

from axiomrl.learner.progress import Progress
from axiomrl.learner.trainer import Trainer
from axiomrl.sources.base import Batch, BatchSource

NOTHING_SAMPLED = Batch({}, dict, 0, [], metrics={"policy_lag": 0})


class Learner:
    """The host calls `step` until `progress.done` is true.

    A run on a dataset alone has no source. Its steps are the samples trained on, `batch_size` at a time.
    """

    def __init__(
        self, source: BatchSource | None, trainer: Trainer, progress: Progress, batch_size: int
    ) -> None:
        self.progress = progress
        self._source = source
        self._trainer = trainer
        self._batch_size = batch_size
        self._publish()

    def close(self) -> None:
        if self._source:
            self._source.close()

    def step(self) -> None:
        """Learns from the next batch, if there is one yet."""
        batch = self._source.next_batch() if self._source else NOTHING_SAMPLED
        if batch is None:
            return
        trainer, progress = self._trainer, self.progress
        with progress.meter:
            before = trainer.gradient_steps
            measured = trainer.update(batch.tensors, progress.begin_update(), progress.should_stop)
            made = trainer.gradient_steps - before
            progress.count(batch.steps if self._source else made * self._batch_size, made)
            trainer.after_update(batch.episodes, progress.counters)
            self._publish()
            statistics = trainer.review(measured)
        progress.record(batch, statistics)

    def _publish(self) -> None:
        if self._source:
            self._source.publish(self.progress.counters.version, self._trainer.weights)
