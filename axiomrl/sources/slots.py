"""Turns full slots into learner batches."""

from collections import Counter, deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from itertools import cycle
from threading import Thread

import numpy as np
import torch

from axiomrl.device.collectives import from_first_rank
from axiomrl.device.staging import Staging, Tensors
from axiomrl.sampling.pipeline import Pipeline
from axiomrl.shared.memory import stacked
from axiomrl.shared.messages import FullSlot
from axiomrl.shared.slots import acted_rows
from axiomrl.sources.base import POLL_SECONDS, Batch, BatchSource
from axiomrl.sources.trajectories import SpareRows, as_trajectories

# One thread copies pixels more slowly than a GPU learns from them.
COPY_THREADS, LARGE_BYTES = 4, 4_000_000


class SlotSource:
    """Takes slots in the order of their arrival, or group by group in a deterministic run.

    A slot's columns may be split between two batches. `receive(seconds)` waits up to that long, and returns
    the slots that have filled. `wake(groups)` wakes the workers of the groups that were granted a slot.
    `rank` is this learner's number, if there are several.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        receive: Callable[[float], Iterable[FullSlot]] = lambda seconds: (),
        wake: Callable[[list[int]], object] = lambda groups: None,
        rank: int = 0,
    ) -> None:
        self._pipeline = pipeline
        self._receive = receive
        self._wake = wake
        self._version: int | None = None  # that the learner will have when it gets the next batch
        self._lent = deque([pipeline.all_slots])  # for each batch, the groups whose slots it used up
        self._slots = pipeline.slots
        self._width = pipeline.plan.batch_columns
        self._in_turn = pipeline.config.deterministic
        self._max_lag = pipeline.config.max_policy_lag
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
        fields |= stacked(self._slots.carry | {"column": ((), "int64")}, 1, width)
        spare_rows = SpareRows(self._slots.rollout)
        self._arrange = partial(as_trajectories, carry_names=list(self._slots.carry), spare_rows=spare_rows)
        device, count = torch.device(pipeline.batch_device), pipeline.plan.stagings
        self._stagings = cycle([Staging(fields, device) for _ in range(count)])
        self._meter = pipeline.telemetry.meter("learner", rank or count - 1)
        self._copiers = ThreadPoolExecutor(COPY_THREADS) if count > 1 else None

    def next_batch(self) -> Batch | None:
        """The batch's tensors are valid until their staging buffer is used again."""
        for full in self._receive(0 if self.ready else POLL_SECONDS):
            self.add(full)
        return self._batch_of(*self._take_columns()) if self.ready else None

    def publish(self, version: int, weights: Callable[[], np.ndarray]) -> None:
        """Shares the weights, and then gives the oldest batch's slots back to the workers."""
        self._version = version if self._version is None else self._version
        self._pipeline.publish(version, weights(), freed := self._lent.popleft())
        self._wake(freed)

    def close(self) -> None:
        """The envs are in other processes, which close them."""

    def add(self, full: FullSlot) -> None:
        """Queues a slot that has filled, unless it was announced before."""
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

    def _batch_of(self, columns: np.ndarray, used_up: list[FullSlot]) -> Batch:
        assert self._version is not None, "weights are published first"
        version, self._version = self._version, self._version + 1
        with self._meter:
            acted, lag = self._ages(columns, version)
            tensors = self._stage(columns[self._own], (acted & (lag <= self._max_lag))[:, self._own])
        self._lent.append([full.group for full in used_up])
        steps, stale = int(np.count_nonzero(acted)), int(np.count_nonzero(lag > self._max_lag))
        metrics, node_steps = {"policy_lag": float(lag.sum()) / max(1, steps)}, Counter[str]()
        for origin in filter(None, (full.origin for full in used_up)):
            metrics[f"node/{origin.node}/policy_lag"] = version - origin.mean_version
            node_steps[origin.node] += origin.steps
        episodes = [full.episodes for full in used_up]
        return Batch(tensors, self._arrange, steps, episodes, stale, int(lag.max()), metrics, node_steps)

    def _stage(self, columns: np.ndarray, valid: np.ndarray) -> Tensors:
        staging = next(self._stagings)
        for name, array in self._slots.arrays.items():
            self._gather(array, columns, staging.arrays[name])
        staging.arrays["column"][0] = self._slots.turns["column"][columns]
        staging.arrays["valid"][:-1] = valid
        return staging.upload_aside()

    def _ages(self, columns: np.ndarray, version: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns flags [T, B] of the rows in which the learner's policies acted, and their policy lags."""
        arrays = self._slots.arrays
        acted = acted_rows(
            {
                name: arrays[name].take(columns, 1)
                for name in ("final", "padding", "opponent")
                if name in arrays
            }
        )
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


class LeadingSource(SlotSource):
    """The source of the first of several learners. It tells the others which columns each batch has."""

    def _batch_of(self, columns: np.ndarray, used_up: list[FullSlot]) -> Batch:
        with self._meter:  # so that --update-timeout covers the exchange
            from_first_rank(torch.from_numpy(columns))
        return super()._batch_of(columns, used_up)


class FollowingSource(SlotSource):
    """The source of each further learner. The first learner picks the columns, and frees the slots."""

    def next_batch(self) -> Batch:
        """Waits for as long as the first learner does."""
        return self._batch_of(from_first_rank(torch.zeros(self._width, dtype=torch.int64)).numpy(), [])

    def publish(self, version: int, weights: Callable[[], np.ndarray]) -> None:
        self._version = version
        self._lent.clear()


class ThreadedSource:
    """Fetches another source's batches in a thread. With `ahead`, it fetches one during each update.

    The thread can be abandoned, as it must be if a killed worker has wedged the queue.
    """

    def __init__(self, source: BatchSource, stopping: Callable[[], bool], ahead: bool) -> None:
        self._source, self._stopping, self._ahead = source, stopping, ahead
        self._coming: Future[Batch] | None = None

    def next_batch(self) -> Batch | None:
        """Returns None if the thread has none yet."""
        self._coming = coming = self._coming or self._ask()
        if not wait([coming], POLL_SECONDS).done:
            return None
        batch = coming.result()
        self._coming = self._ask() if self._ahead else None
        return batch

    def publish(self, version: int, weights: Callable[[], np.ndarray]) -> None:
        self._source.publish(version, weights)

    def close(self) -> None:
        """The envs are in other processes, which close them."""

    def _ask(self) -> "Future[Batch]":
        coming: Future[Batch] = Future()
        Thread(target=self._fetch, args=(coming,), daemon=True).start()
        return coming

    def _fetch(self, coming: "Future[Batch]") -> None:
        try:
            while not self._stopping():
                if batch := self._source.next_batch():
                    return coming.set_result(batch)
        except Exception as error:
            coming.set_exception(error)
