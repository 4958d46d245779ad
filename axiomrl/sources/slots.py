"""Turns full slots into learner batches."""

from collections import deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import cycle

import numpy as np
import torch

from axiomrl.device.staging import Staging
from axiomrl.models.policy import Tensors
from axiomrl.sampling.pipeline import Pipeline
from axiomrl.shared.memory import stacked
from axiomrl.shared.messages import FullSlot

# One thread copies pixels more slowly than a GPU learns from them.
COPY_THREADS, LARGE_BYTES = 4, 4_000_000


@dataclass(frozen=True)
class Batch:
    tensors: Tensors  # the slots' fields and `valid`, [T + 1, B, ...]; `state` and `column` have one row
    steps: int
    stale_steps: int
    mean_lag: float
    max_lag: int
    used_up: list[FullSlot]  # the slots whose last columns it took
    columns: np.ndarray  # in the slots; `tensors` has this learner's share of them


class SlotBatches:
    """Takes slots as they come, or, in a deterministic run, group by group. A slot may span batches."""

    def __init__(self, pipeline: Pipeline, version: int, rank: int = 0) -> None:
        self._version = version  # that the learner will have when it gets the next batch
        self._slots, self._width = pipeline.slots, pipeline.plan.batch_columns
        self._in_turn, self._max_lag = pipeline.config.deterministic, pipeline.config.max_policy_lag
        self._expected = [0] * len(self._slots.widths)  # each group's next number
        self._early: dict[tuple[int, int], FullSlot] = {}
        self._admitted = 0
        self._queue: deque[tuple[FullSlot, np.ndarray]] = deque()  # with the columns not yet taken
        self._queued_columns = 0

        # Learners take turns at whole patterns of columns, so that each has columns of every policy.
        places = np.arange(self._width).reshape(-1, len(pipeline.source.policy_map.policy_of_column))
        self._own = places[rank :: pipeline.config.learners].ravel()
        width = len(self._own)
        fields = stacked(self._slots.fields | {"valid": ((), "bool")}, self._slots.rollout + 1, width)
        if "state" in fields:
            fields |= stacked({"state": self._slots.fields["state"]}, 1, width)
        fields["column"] = ((1, width), "int64")
        device, count = torch.device(pipeline.config.device), pipeline.plan.stagings
        self._stagings = cycle([Staging(fields, device) for _ in range(count)])
        self._meter = pipeline.telemetry.meter("learner", count - 1)
        self._copiers = ThreadPoolExecutor(COPY_THREADS) if count > 1 else None

    def add(self, full: FullSlot) -> None:
        if full.number < self._expected[full.group]:
            return
        self._expected[full.group] += 1
        if not self._in_turn:
            self._admit(full)
            return
        self._early[full.number, full.group] = full
        while (due := divmod(self._admitted, len(self._expected))) in self._early:
            self._admit(self._early.pop(due))

    @property
    def ready(self) -> bool:
        return self._queued_columns >= self._width

    def take(self) -> Batch:
        """The next batch. Its tensors last until its staging's next turn."""
        columns, used_up = self._take_columns()
        with self._meter:
            acted, lag = self._ages(columns, self._version)
            tensors = self.stage(columns, self._version)
        self._version += 1
        steps, stale = int(np.count_nonzero(acted)), int(np.count_nonzero(lag > self._max_lag))
        return Batch(
            tensors, steps, stale, float(lag.sum()) / max(1, steps), int(lag.max()), used_up, columns
        )

    def stage(self, columns: np.ndarray, version: int) -> Tensors:
        """This learner's share of them, for an update of that version."""
        staging, own = next(self._stagings), columns[self._own]
        for name, array in self._slots.arrays.items():
            self._gather(array, own, staging.arrays[name])
        staging.arrays["column"][0] = self._slots.turns["column"][own]
        acted, lag = self._ages(own, version)
        staging.arrays["valid"][:-1] = acted & (lag <= self._max_lag)
        return staging.upload_aside()

    def _ages(self, columns: np.ndarray, version: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows in which the learner's policies acted, and how many versions ago."""
        arrays = self._slots.arrays
        acted = ~arrays["final"][:-1].take(columns, 1)
        if "opponent" in arrays:
            acted &= arrays["opponent"][:-1].take(columns, 1) == 0
        return acted, (version - arrays["version"][:-1].take(columns, 1)) * acted

    def _gather(self, source: np.ndarray, columns: np.ndarray, target: np.ndarray) -> None:
        def copy(rows: slice) -> None:
            source[rows].take(columns, 1, target[rows], "clip")

        if self._copiers and target.nbytes > LARGE_BYTES:
            list(self._copiers.map(copy, [slice(row, row + 1) for row in range(len(target))]))
        else:
            copy(slice(len(target)))

    def _admit(self, full: FullSlot) -> None:
        columns = self._slots.columns(full.group, full.number)
        self._queue.append((full, np.arange(columns.start, columns.stop)))
        self._queued_columns += columns.stop - columns.start
        self._admitted += 1

    def _take_columns(self) -> tuple[np.ndarray, list[FullSlot]]:
        pieces, used_up, wanted = [], [], self._width
        while wanted:
            full, columns = self._queue.popleft()
            pieces.append(columns[:wanted])
            if len(columns) > wanted:
                self._queue.appendleft((full, columns[wanted:]))
            else:
                used_up.append(full)
            wanted -= len(pieces[-1])
        self._queued_columns -= self._width
        return np.concatenate(pieces), used_up
