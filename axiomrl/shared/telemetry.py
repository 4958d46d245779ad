"""Counters in shared memory, through which components are watched without a message or a lock."""

from time import perf_counter_ns

import numpy as np

from axiomrl.envs.batch import NO_ENV
from axiomrl.shared.memory import SharedBlock

STAGES = ("workers", "inference", "learner")
BUSY_NS, LAPS, RUNNING_ENV, PID, READY = range(5)
SPANS_PER_STAGE = 100_000
_ROW = 8  # a cache line for each writer


class Meter:
    """`with meter:` around a piece of work counts it, and adds its time. `spans` keeps the latest ones."""

    def __init__(self, row: np.ndarray, spans: np.ndarray) -> None:
        self._counters, self._since, self._spans = row.data, 0, spans if len(spans) else None
        self.running_env = self._counters[RUNNING_ENV : RUNNING_ENV + 1]

    def __enter__(self) -> None:
        self._since = perf_counter_ns()

    def __exit__(self, *_: object) -> None:
        now = perf_counter_ns()
        if self._spans is not None:
            self._spans[self._counters[LAPS] % len(self._spans)] = self._since, now
        self._counters[BUSY_NS] += now - self._since
        self._counters[LAPS] += 1


class Telemetry:
    """Each stage has a row for each of its threads."""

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

    def busy_seconds(self) -> dict[str, float]:
        """So far: the mean of the workers and of the inferences, and the learner's busier thread."""
        busy = {stage: self[stage][:, BUSY_NS] / 1e9 for stage in STAGES}
        return {
            stage: float(each.max() if stage == "learner" else each.mean()) for stage, each in busy.items()
        }

    def laps(self) -> int:
        return sum(int(self[stage][:, LAPS].sum()) for stage in STAGES)

    def ask_to_stop(self) -> None:
        self._block["stop"][0] = True

    def stopping(self) -> bool:
        return self._block["stop"].item()
