"""How far a learner has come: it counts, reports, saves, and says when the run is done."""

import logging
from collections.abc import Callable
from time import monotonic
from typing import NamedTuple

from axiomrl.config.settings import Config
from axiomrl.learner.reports import Reporter
from axiomrl.shared.counters import Counters, EpisodeSummary, has_crossed
from axiomrl.shared.messages import Event, Fault, Finished, Saved, Started, Updated
from axiomrl.shared.telemetry import Meter, Telemetry

log = logging.getLogger(__name__)


class Hooks(NamedTuple):
    """What a learner's host does for it."""

    emit: Callable[[Event], object]
    save: Callable[[], object]  # writes a checkpoint
    stopping: Callable[[], bool]  # whether to stop between two updates
    interrupting: Callable[[], bool]  # whether to cut an update short
    evaluate: Callable[[int], object] = id  # is told the steps of each checkpoint, once that is announced
    steer: Callable[[float], dict[str, float]] = lambda _: {}  # is told the share of the run before an update
    is_followed: Callable[[], bool] = bool  # whether to announce every update


class Progress:
    """`metrics` gives further ones for each report."""

    def __init__(
        self,
        counters: Counters,
        config: Config,
        telemetry: Telemetry,
        meter: Meter,
        hooks: Hooks,
        metrics: Callable[[], dict[str, float]],
    ) -> None:
        self.counters, self.meter = counters, meter
        self._config, self._hooks, self._metrics = config, hooks, metrics
        self._reporter = Reporter(counters, telemetry, config.frame_skip)
        self._saved_at, self._steps_before = monotonic(), counters.steps
        self._first_version = counters.version
        self._steered: dict[str, float] = {}
        hooks.emit(Started(counters.totals))

    @property
    def share(self) -> float:
        """Of the run's steps, that have been made."""
        return self.counters.steps / self._config.total_steps

    def begin_update(self) -> float:
        """Brings the settings up to date, and returns `share`."""
        self._steered = self._hooks.steer(self.share)
        return self.share

    @property
    def done(self) -> bool:
        """Whether the run has all its steps, or was asked to stop."""
        return self.counters.steps >= self._config.total_steps or self._hooks.stopping()

    def should_stop(self) -> bool:
        """Is asked between gradient steps, which also shows that the update has not hung."""
        self.meter.beat()
        return self._hooks.interrupting()

    def count(self, steps: int, gradient_steps: int) -> None:
        """Counts an update."""
        self._steps_before = self.counters.steps
        self.counters.version += 1
        self.counters.steps += steps
        self.counters.gradient_steps += gradient_steps

    def count_samples(
        self, episodes: list[EpisodeSummary], stale_steps: int, max_lag: int, node_steps: dict[str, int]
    ) -> None:
        """Counts a batch's episodes, its lag and where it came from."""
        counters = self.counters
        counters.stale_steps += stale_steps
        for each in episodes:
            counters.episodes.add(each)
        for node, steps in node_steps.items():
            counters.node_steps[node] = counters.node_steps.get(node, 0) + steps
        self._reporter.note_lag(max_lag)

    def record(self, statistics: dict[str, float]) -> None:
        """Takes an update's statistics, and then reports or saves if that is due."""
        if statistics.pop("skipped_steps"):
            where = f"in the batch that ended at step {self.counters.steps}"
            cause = f"the loss or its gradient was NaN or infinite {where}"
            self._hooks.emit(Fault(cause, "Those gradient steps were skipped."))
        self._reporter.record(statistics)
        if self._hooks.is_followed():
            tallies, self.counters.episodes.tallies = self.counters.episodes.tallies, {}
            self._hooks.emit(Updated(self.counters.steps, tallies))
        if self._checkpoint_is_due():
            self._save_if_possible()
        elif self._reporter.due:
            self._report()

    def finish(self) -> None:
        """Reports and saves for the last time."""
        self.save()
        self._hooks.emit(Finished())

    def save(self) -> None:
        """Reports and saves now."""
        self._report()
        self._save()

    def _checkpoint_is_due(self) -> bool:
        config, steps = self._config, (self._steps_before, self.counters.steps)
        is_marked = has_crossed(*steps, config.milestone_every) or has_crossed(*steps, config.eval_every)
        return is_marked or monotonic() - self._saved_at >= config.checkpoint_seconds

    def _save(self) -> None:
        if self.counters.version == self._first_version:  # nothing was learned, and so nothing has changed
            return
        self._hooks.save()
        self._hooks.emit(Saved(self.counters.steps))
        self._hooks.evaluate(self.counters.steps)

    def _save_if_possible(self) -> None:
        self._report()  # so that the curve of a run resumed from here has no gap
        try:
            self._save()
        except OSError as error:
            log.warning(
                "Could not save a checkpoint: %s. Training goes on; the earlier ones are kept.",
                error.strerror or error,
            )
        self._saved_at = monotonic()

    def _report(self) -> None:
        if self._reporter.has_news:
            self._hooks.emit(self._reporter.report(self._metrics() | self._steered))
