"""Counters in shared memory, through which components are watched without a message or a lock."""

import os
from collections.abc import MutableSequence
from time import perf_counter_ns

import numpy as np

from axiomrl.envs.adapters.batch import NO_ENV
from axiomrl.shared.memory import SharedBlock

STAGES = ("workers", "inference", "learner")
# The columns of a row. INSIDE is 1 during a piece of work, and BEATS counts signs of life from within one.
BUSY_NS, LAPS, RUNNING_ENV, PID, READY, INSIDE, BEATS, CAPTURING = range(8)
SPANS_PER_STAGE = 100_000
_ROW = 8  # a cache line for each writer

_capturing: MutableSequence[int] | memoryview = [0]  # this process's cell, once it has claimed a row


def note_capturing(is_capturing: bool) -> None:
    """Shows whether this process is capturing a CUDA graph, in case it does not survive that."""
    _capturing[0] = is_capturing


class Meter:
    """`with meter:` around a piece of work counts it, and adds its time. `spans` keeps the latest ones."""

    def __init__(self, row: np.ndarray, spans: np.ndarray) -> None:
        self._counters = row.data
        self._spans = spans if len(spans) else None
        self._since = 0
        self.running_env = self._counters[RUNNING_ENV : RUNNING_ENV + 1]
        self._counters[INSIDE] = 0  # a process before this one may have died at work

    def beat(self) -> None:
        """Shows that a long piece of work is getting on."""
        self._counters[BEATS] += 1

    def __enter__(self) -> None:
        self._counters[INSIDE] = 1
        self._since = perf_counter_ns()

    def __exit__(self, *_: object) -> None:
        self.count(self._since)
        self._counters[INSIDE] = 0

    def count(self, since: int) -> None:
        """Counts a piece of work that began at that `perf_counter_ns`. It costs less than `with`."""
        counters, now = self._counters, perf_counter_ns()
        if self._spans is not None:
            self._spans[counters[LAPS] % len(self._spans)] = since, now
        counters[BUSY_NS] += now - since
        counters[LAPS] += 1


class Telemetry:
    """A row of counters for each thread of each stage, and the flag that asks for a stop."""

    def __init__(self, workers: int, inferences: int, learner_threads: int, keeps_spans: bool) -> None:
        counts = dict(zip(STAGES, (workers, inferences, learner_threads), strict=True))
        rows = {stage: ((count, _ROW), "int64") for stage, count in counts.items()}
        kept = {stage: keeps_spans * max(1, SPANS_PER_STAGE // count) for stage, count in counts.items()}
        spans = {f"{stage} spans": ((count, kept[stage], 2), "int64") for stage, count in counts.items()}
        self._block = SharedBlock({**rows, **spans, "stop": ((1,), "bool")})
        self["workers"][:, RUNNING_ENV] = NO_ENV

    def __getitem__(self, stage: str) -> np.ndarray:
        return self._block[stage]

    def spans(self, stage: str) -> np.ndarray:
        """[rows, kept, 2]: starts and ends in nanoseconds, in no order. Unused ones are 0."""
        return self._block[f"{stage} spans"]

    def meter(self, stage: str, index: int = 0) -> Meter:
        return Meter(self[stage][index], self.spans(stage)[index])

    def claim(self, stage: str, index: int) -> None:
        """Marks a row as that of the calling process."""
        global _capturing
        row = self[stage][index]
        row[PID] = os.getpid()
        _capturing = row.data[CAPTURING : CAPTURING + 1]

    def busy_seconds(self) -> dict[str, float]:
        """So far: the mean of the workers and of the inferences, and the learner's busier thread."""
        busy = {stage: self[stage][:, BUSY_NS] for stage in STAGES}
        return {
            stage: float(ns.max() if stage == "learner" else ns.mean()) / 1e9 for stage, ns in busy.items()
        }

    def laps(self) -> int:
        """A count that rises for as long as any stage gets work done."""
        return sum(int(self[stage][:, LAPS].sum()) for stage in STAGES)

    def is_capturing(self) -> bool:
        """Whether a process is capturing a CUDA graph, or ended while it was."""
        return any(self[stage][:, CAPTURING].any() for stage in STAGES)

    def ask_to_stop(self) -> None:
        self._block["stop"][0] = True

    def stopping(self) -> bool:
        return self._block["stop"].item()
