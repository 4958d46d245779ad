"""Tells the user when groups are so small that the engine's own cost holds sampling back."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import psutil

from axiomrl import linux
from axiomrl.runtime.profiling import bottleneck
from axiomrl.sampling.pipeline import Pipeline
from axiomrl.shared.telemetry import LAPS, PID, STAGES

log = logging.getLogger(__name__)

SMALL_GROUP = 4  # envs
# The engine spends 20 to 40 µs on a group's step, whatever its size (docs/benchmarks.md).
CHEAP_STEP_SECONDS = 80e-6
MEASURED_SECONDS = 1.0  # of CPU time, which the kernel counts in hundredths


class OverheadNotice:
    """Measures the CPU time that a worker spends on one step of a small group, once in a run."""

    def __init__(self) -> None:
        self._start: tuple[float, int] | None = None
        self._is_done = False

    def check(self, pipeline: Pipeline, metrics: Mapping[str, Any]) -> None:
        """Is called with each report's metrics."""
        config, envs = pipeline.config, max(map(len, pipeline.plan.groups))
        if self._is_done or envs > SMALL_GROUP or config.serial or config.ray or not pipeline.has_workers:
            return
        with suppress(psutil.Error):  # a worker is being replaced
            seconds, steps = _used_by_workers(pipeline)
            self._start = self._start or (seconds, steps)
            seconds, steps = seconds - self._start[0], steps - self._start[1]
            self._is_done = seconds >= MEASURED_SECONDS
            busy = {stage: metrics[f"busy/{stage}"] for stage in STAGES}
            is_cheap = self._is_done and seconds < CHEAP_STEP_SECONDS * steps
            if is_cheap and bottleneck(busy, config, linux.granted_cpus()) != "learner":
                log.info(
                    "A worker steps only %d env%s at a time, in %.0f µs, and much of that is overhead. "
                    "For more steps a second, raise --num-envs or lower --num-workers.",
                    envs, "s" * (envs > 1), 1e6 * seconds / steps,
                )  # fmt: skip


def _used_by_workers(pipeline: Pipeline) -> tuple[float, int]:
    """The CPU seconds of all workers so far, and how often they have stepped a group."""
    rows = pipeline.telemetry["workers"]
    seconds = sum(sum(psutil.Process(pid).cpu_times()[:2]) for pid in rows[:, PID].tolist())
    return seconds, int(rows[:, LAPS].sum())
