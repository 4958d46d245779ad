"""Sums up what the learner did since its last report."""

import math
from itertools import chain
from time import monotonic
from typing import Any

from axiomrl.shared.counters import Counters
from axiomrl.shared.messages import Report
from axiomrl.shared.telemetry import Telemetry

REPORT_SECONDS = 1.0


class Reporter:
    def __init__(self, counters: Counters, telemetry: Telemetry, frame_skip: int) -> None:
        self._counters = counters
        self._telemetry = telemetry
        self._frame_skip = frame_skip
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
            "episode_return": counters.episodes.mean_return,
            "episode_length": counters.episodes.mean_length,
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
        metrics |= {f"info/{key}": mean for key, mean in counters.episodes.take_info_means().items()}
        for name, own in counters.episodes.policies.items():
            metrics[f"policy/{name}/episode_return"] = own.mean_return
            metrics |= {f"policy/{name}/info/{key}": mean for key, mean in own.take_info_means().items()}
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
