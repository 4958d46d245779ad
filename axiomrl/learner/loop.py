"""The learner: takes a batch, has the algorithm update, publishes the weights and gives the slots back."""

import logging
from collections.abc import Callable, Iterable
from time import monotonic

import torch

from axiomrl.learner.reports import Reporter
from axiomrl.learner.trainer import Job
from axiomrl.sampling.pipeline import Pipeline, Stream
from axiomrl.shared.messages import Event, Fault, Finished, Saved, Started
from axiomrl.sources.slots import Batch, SlotBatches

log = logging.getLogger(__name__)


class Learner:
    """`wake` is given the groups that were granted a slot."""

    def __init__(
        self,
        pipeline: Pipeline,
        job: Job,
        emit: Callable[[Event], None],
        wake: Callable[[Iterable[int]], None],
        should_stop: Callable[[], bool],
    ) -> None:
        self._emit, self._wake, self._should_stop = emit, wake, should_stop
        self._config, self._pipeline = pipeline.config, pipeline
        self._meter = pipeline.telemetry.meter("learner")
        self._trainer = job.restore(pipeline)
        self.counters = counters = self._trainer.counters
        torch.manual_seed(pipeline.seed(Stream.LEARNER))  # for dropout in a user's network
        self.batches = SlotBatches(pipeline, self.counters.version)
        self._reporter = Reporter(self.counters, pipeline.telemetry, self._config.frame_skip)
        self._saved_at = monotonic()
        emit(Started(counters.totals))
        self._publish(pipeline.all_slots)

    @property
    def done(self) -> bool:
        return self.counters.steps >= self._config.total_steps or self._should_stop()

    def learn(self, batch: Batch) -> None:
        counters, steps_before = self.counters, self.counters.steps
        with self._meter:
            # Several learners could not agree on a moment to stop at.
            should_stop = self._should_stop if self._config.learners == 1 else bool
            measured = self._trainer.update(
                batch.tensors, counters.steps / self._config.total_steps, should_stop
            )
            counters.version += 1
            counters.steps += batch.steps
            self._trainer.take_stock([full.episodes for full in batch.used_up])
            self._publish([full.group for full in batch.used_up])
            statistics = dict(zip(measured, torch.stack(list(measured.values())).tolist(), strict=True))
            self._trainer.review(statistics)

        counters.stale_steps += batch.stale_steps
        for full in batch.used_up:
            counters.episodes.add(full.episodes)
            if origin := full.origin:
                counters.node_steps[origin.node] = counters.node_steps.get(origin.node, 0) + origin.steps
        if statistics.pop("skipped_steps"):
            cause = f"the loss or its gradient was NaN or infinite in the batch that ended at step {counters.steps}"
            self._emit(Fault(cause, "Those gradient steps were skipped."))
        self._reporter.record(batch, statistics)
        if self._checkpoint_is_due(steps_before):
            self._save_if_possible()
        elif self._reporter.due:
            self._report()

    def finish(self) -> None:
        self._report()
        self._save()
        self._emit(Finished())

    def _publish(self, freed_groups: list[int]) -> None:
        self._pipeline.publish(self.counters.version, self._trainer.weights(), freed_groups)
        self._wake(freed_groups)

    def _checkpoint_is_due(self, steps_before: int) -> bool:
        for every in filter(None, (self._config.milestone_every, self._config.eval_every)):
            if steps_before // every < self.counters.steps // every:
                return True
        return monotonic() - self._saved_at >= self._config.checkpoint_seconds

    def _save(self) -> None:
        self._trainer.save()
        self._emit(Saved(self.counters.steps))

    def _save_if_possible(self) -> None:
        self._report()  # so that the curve of a run resumed from here has no gap
        try:
            self._save()
        except OSError as error:
            log.warning(
                "Could not save a checkpoint: %s. Training goes on; the earlier ones are kept.", error
            )
        self._saved_at = monotonic()

    def _report(self) -> None:
        if self._reporter.has_news:
            self._emit(self._reporter.report(self._trainer.standings()))
