"""Counters in shared memory, through which components are watched without a message or a lock."""

from time import perf_counter_ns

import numpy as np

from axiomrl.buffers.shared import SharedBlock
from axiomrl.envs.batch import NO_ENV

STAGES = ("workers", "inference", "learner")
BUSY_NS, LAPS, RUNNING_ENV, PID, READY = range(5)
_ROW = 8  # a cache line for each writer


class Meter:
    """`with meter:` around a piece of work counts it, and adds its time."""

    def __init__(self, row: np.ndarray) -> None:
        self._counters, self._since = row.data, 0
        self.running_env = self._counters[RUNNING_ENV : RUNNING_ENV + 1]

    def __enter__(self) -> None:
        self._since = perf_counter_ns()

    def __exit__(self, *_: object) -> None:
        self._counters[BUSY_NS] += perf_counter_ns() - self._since
        self._counters[LAPS] += 1


class Board:
    def __init__(self, workers: int, inferences: int) -> None:
        counts = dict(zip(STAGES, (workers, inferences, 1), strict=True))
        rows = {stage: ((count, _ROW), "int64") for stage, count in counts.items()}
        self._block = SharedBlock({**rows, "stop": ((1,), "bool")})
        self["workers"][:, RUNNING_ENV] = NO_ENV

    def __getitem__(self, stage: str) -> np.ndarray:
        return self._block[stage]

    def meter(self, stage: str, index: int = 0) -> Meter:
        return Meter(self[stage][index])

    def busy_seconds(self) -> dict[str, float]:
        """So far, as a mean over each stage's members."""
        return {stage: float(self[stage][:, BUSY_NS].mean()) / 1e9 for stage in STAGES}

    def laps(self) -> int:
        return sum(int(self[stage][:, LAPS].sum()) for stage in STAGES)

    def ask_to_stop(self) -> None:
        self._block["stop"][0] = True

    def stopping(self) -> bool:
        return self._block["stop"].item()
