"""A source whose batches are fetched by another thread."""

from collections.abc import Callable
from concurrent.futures import Future, wait
from threading import Thread

import numpy as np

from axiomrl.sources.base import POLL_SECONDS, Batch, BatchSource


class ThreadedSource:
    """With `ahead`, the next batch is staged while the one before is in use.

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
