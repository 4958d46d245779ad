"""Turns full slots into learner batches."""

from collections import deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import cycle

import numpy as np
import torch

from axiomrl.buffers.shared import stacked
from axiomrl.engine.messages import FullSlot
from axiomrl.engine.pipeline import Pipeline
from axiomrl.engine.staging import Staging
from axiomrl.models.policy import Tensors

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


class SlotBatches:
    """Takes slots as they come, or, in a deterministic run, group by group. A slot may span batches."""

    def __init__(self, pipeline: Pipeline, version: int) -> None:
        self._version = version  # that the learner will have when it gets the next batch
        self._slots, self._width = pipeline.slots, pipeline.plan.batch_columns
        self._in_turn, self._max_lag = pipeline.config.deterministic, pipeline.config.max_policy_lag
        self._expected = [0] * len(self._slots.widths)  # each group's next number
        self._early: dict[tuple[int, int], FullSlot] = {}
        self._admitted = 0
        self._queue: deque[tuple[FullSlot, np.ndarray]] = deque()  # with the columns not yet taken
        self._queued_columns = 0

        fields = stacked(self._slots.fields | {"valid": ((), "bool")}, self._slots.rollout + 1, self._width)
        if "state" in fields:
            fields |= stacked({"state": self._slots.fields["state"]}, 1, self._width)
        fields["column"] = ((1, self._width), "int64")  # its number among those of all groups
        device, count = torch.device(pipeline.config.device), pipeline.plan.stagings
        self._stagings = cycle([Staging(fields, device) for _ in range(count)])
        self._meter = pipeline.board.meter("learner", count - 1)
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
        with self._meter:
            batch = self._stage(next(self._stagings), self._version)
        self._version += 1
        return batch

    def _stage(self, staging: Staging, version: int) -> Batch:
        columns, used_up = self._take_columns()
        rows = staging.arrays
        for name, array in self._slots.arrays.items():
            self._gather(array, columns, rows[name])
        rows["column"][0] = columns % sum(self._slots.widths)
        acted = ~rows["final"][:-1]
        if "opponent" in rows:
            acted &= rows["opponent"][:-1] == 0
        lag = (version - rows["version"][:-1]) * acted
        rows["valid"][:-1] = acted & (lag <= self._max_lag)
        steps, valid = int(np.count_nonzero(acted)), int(np.count_nonzero(rows["valid"]))
        mean_lag = float(lag.sum()) / max(1, steps)
        return Batch(staging.upload_aside(), steps, steps - valid, mean_lag, int(lag.max()), used_up)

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
