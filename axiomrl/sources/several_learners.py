"""Slots for several learners: the first takes them, and each stages its own share of their columns."""

from collections.abc import Callable

import numpy as np
import torch

from axiomrl.device.collectives import from_first_rank
from axiomrl.shared.messages import FullSlot
from axiomrl.sources.base import Batch
from axiomrl.sources.slots import SlotSource


class LeadingSource(SlotSource):
    """Tells the other learners which columns each batch has."""

    def _batch_of(self, columns: np.ndarray, used_up: list[FullSlot]) -> Batch:
        with self._meter:  # so that --update-timeout covers the exchange
            from_first_rank(torch.from_numpy(columns))
        return super()._batch_of(columns, used_up)


class FollowingSource(SlotSource):
    """Takes the columns that it is told to. Publishing and granting are left to the first learner."""

    def next_batch(self) -> Batch:
        """Waits for as long as the first learner does."""
        return self._batch_of(from_first_rank(torch.zeros(self._width, dtype=torch.int64)).numpy(), [])

    def publish(self, version: int, weights: Callable[[], np.ndarray]) -> None:
        """Only notes the version."""
        self._version = version
        self._lent.clear()
