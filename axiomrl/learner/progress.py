"""The learner's bookkeeping: it counts steps, reports metrics, saves checkpoints and ends the run."""

import logging
import math
from collections.abc import Callable
from itertools import chain
from time import monotonic
from typing import Any, NamedTuple

from axiomrl.config.settings import Config
from axiomrl.learner.trainer import Trainer
from axiomrl.shared.counters import Counters, has_crossed
from axiomrl.shared.messages import Event, Fault, Finished, Report, Saved, Started, Updated
from axiomrl.shared.recent import EpisodeMetrics
from axiomrl.shared.task_scores import with_cost_verdict
from axiomrl.shared.telemetry import Meter, Telemetry
from axiomrl.sources.base import Batch

log = logging.getLogger(__name__)
REPORT_SECONDS = 1.0


class Hooks(NamedTuple):
    """The functions through which a learner reaches its host."""

    emit: Callable[[Event], object]
    save: Callable[[], object]  # writes a checkpoint
    stopping: Callable[[], bool]  # whether to stop between two updates
    interrupting: Callable[[], bool]  # whether to cut an update short
    steer: Callable[[float], dict[str, float]]  # sets scheduled values, given the progress from 0 to 1
    is_followed: Callable[[], bool]  # whether a callback needs to hear of every update
    save_ahead: Callable[[], object]  # after each update: writes what the next checkpoint will need
    finish_saving: Callable[[], object]  # waits until all of the last checkpoint is on the disk
    evaluate: Callable[[int], object] | None = None  # is told the steps of each announced checkpoint


class Progress:
    def __init__(
        self,
        counters: Counters,
        config: Config,
        telemetry: Telemetry,
        meter: Meter,
        hooks: Hooks,
        trainer: Trainer,
    ) -> None:
        self.counters = counters
        self.meter = meter
        self._config = config
        self._hooks = hooks
        self._metrics = trainer.metrics
        self._episodes = EpisodeMetrics(trainer.policy_map, counters.episodes.metrics)
        self._reporter = Reporter(counters, telemetry, config.frame_skip, trainer.policy_map.names)
        self._saved_at = monotonic()
        self._steps_before = counters.steps
        self._first_version = counters.version
        self._steered: dict[str, float] = {}
        hooks.emit(Started(counters.totals))

    def begin_update(self) -> float:
        """Brings the settings up to date, and returns the share of the run's steps that have been made."""
        share = self.counters.steps / self._config.total_steps
        self._steered = self._hooks.steer(share)
        return share

    @property
    def done(self) -> bool:
        """Whether the run has all its steps, or was asked to stop."""
        return self.counters.steps >= self._config.total_steps or self._hooks.stopping()

    def should_stop(self) -> bool:
        """Says whether to cut the update short. Each call also tells the watchdog that it has not hung."""
        self.meter.beat()
        return self._hooks.interrupting()

    def count(self, steps: int, gradient_steps: int) -> None:
        self._steps_before = self.counters.steps
        self.counters.version += 1
        self.counters.steps += steps
        self.counters.gradient_steps += gradient_steps

    def record(self, batch: Batch, statistics: dict[str, float]) -> None:
        """Takes in a batch's episodes and its update's statistics. Then reports or saves if that is due."""
        counters = self.counters
        counters.stale_steps += batch.stale_steps
        counters.episodes.count += sum(summary.count for summary in batch.episodes)
        self._episodes.add(batch.episodes)
        for node, steps in batch.node_steps.items():
            counters.node_steps[node] = counters.node_steps.get(node, 0) + steps
        if statistics.pop("skipped_steps"):
            where = f"in the batch that ended at step {counters.steps}"
            cause = f"the loss or its gradient was NaN or infinite {where}"
            self._hooks.emit(Fault(cause, "Those gradient steps were skipped."))
        self._reporter.record(statistics | batch.metrics, batch.max_lag)
        if self._hooks.is_followed():
            self._hooks.emit(Updated(counters.steps, batch.episodes))
        self._hooks.save_ahead()
        if self._checkpoint_is_due():
            self._save_if_possible()
        elif self._reporter.due:
            self._report()

    def finish(self) -> None:
        self.save()
        self._hooks.emit(Finished())

    def save(self) -> None:
        self._report()
        self._save()
        self._hooks.finish_saving()

    def _checkpoint_is_due(self) -> bool:
        intervals = (self._config.milestone_every, self._config.eval_every, self._config.video_every)
        is_marked = any(has_crossed(self._steps_before, self.counters.steps, every) for every in intervals)
        return is_marked or monotonic() - self._saved_at >= self._config.checkpoint_seconds

    def _save(self) -> None:
        if self.counters.version == self._first_version:  # nothing was learned, and so nothing has changed
            return
        self._hooks.save()
        self._hooks.emit(Saved(self.counters.steps))
        if self._hooks.evaluate:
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
            means = with_cost_verdict(
                self._episodes.metrics(), self._config.cost_key, self._config.cost_limit
            )
            self.counters.episodes.metrics = means or self.counters.episodes.metrics
            self._hooks.emit(self._reporter.report(self._metrics() | self._steered))


class Reporter:
    def __init__(
        self, counters: Counters, telemetry: Telemetry, frame_skip: int, policies: list[str]
    ) -> None:
        self._counters = counters
        self._telemetry = telemetry
        self._frame_skip = frame_skip
        self._returns = [f"policy/{name}/episode_return" for name in policies if len(policies) > 1]
        self._max_lag = 0
        self._start_afresh()

    def record(self, statistics: dict[str, float], max_lag: int) -> None:
        """Notes one update's statistics, and the largest policy lag in its batch."""
        self._updates.append(statistics)
        self._max_lag = max(self._max_lag, max_lag)

    @property
    def has_news(self) -> bool:
        return self._counters.steps > self._steps

    @property
    def due(self) -> bool:
        return self.has_news and monotonic() - self._time >= REPORT_SECONDS

    def report(self, further: dict[str, float]) -> Report:
        """Makes a line of metrics. It also brings the training time up to date."""
        counters = self._counters
        elapsed = monotonic() - self._time
        counters.seconds += elapsed
        rate = (counters.steps - self._steps) / elapsed
        metrics: dict[str, Any] = {
            "steps": counters.steps,
            "frames": counters.steps * self._frame_skip,
            "seconds": counters.seconds,
            "steps_per_second": rate,
            "frames_per_second": rate * self._frame_skip,
            "episodes": counters.episodes.count,
            "episode_return": None,
            "episode_length": None,
            "gradient_steps": counters.gradient_steps,
            "stale_steps": counters.stale_steps,
            "max_policy_lag": self._max_lag,
        }
        for name in dict.fromkeys(chain(*self._updates)):
            values = [update[name] for update in self._updates if name in update]
            mean = sum(values) / len(values)
            metrics[name] = mean if math.isfinite(mean) else None
        for stage, seconds in self._telemetry.busy_seconds().items():
            metrics[f"busy/{stage}"] = min(1.0, (seconds - self._busy[stage]) / elapsed)
        metrics |= dict.fromkeys(self._returns) | counters.episodes.metrics
        metrics |= {f"node/{node}/steps": steps for node, steps in counters.node_steps.items()}
        self._start_afresh()
        # An env's key may hold a lone surrogate, which no log can.
        named = {name.encode(errors="backslashreplace").decode(): value for name, value in metrics.items()}
        return Report(counters.totals, named | further)

    def _start_afresh(self) -> None:
        self._time = monotonic()
        self._steps = self._counters.steps
        self._busy = self._telemetry.busy_seconds()
        self._updates: list[dict[str, float]] = []
        self._max_lag = 0
