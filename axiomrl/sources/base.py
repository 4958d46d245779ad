"""The interface between a learner and the source of its trajectories."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import numpy as np

from axiomrl.device.staging import Tensors
from axiomrl.shared.counters import EpisodeSummary

POLL_SECONDS = 0.1  # `next_batch` returns after about this long, if it can


@dataclass(frozen=True)
class Batch:
    """Trajectories on the learner's device, and what the host knows of them."""

    stored: Tensors  # the rows as a slot holds them, with `valid` and `column`
    arrange: Callable[[Tensors], Tensors]  # turns `stored` into `tensors`
    steps: int
    episodes: list[EpisodeSummary]  # the episodes that ended in this batch
    stale_steps: int = 0  # the steps that are masked out for their policy lag
    max_lag: int = 0
    metrics: dict[str, float] = field(default_factory=dict)  # such as the mean `policy_lag`
    node_steps: dict[str, int] = field(default_factory=dict)  # the steps from each remote machine

    @cached_property
    def tensors(self) -> Tensors:
        """The trajectories that an algorithm takes. They are arranged in the thread that first asks."""
        return self.arrange(self.stored)


class BatchSource(Protocol):
    """Gives the learner its batches, and gets the new weights after each update."""

    def next_batch(self) -> Batch | None:
        """Returns None if no batch is ready yet, so that the caller can check for a stop and ask again."""

    def publish(self, version: int, weights: Callable[[], np.ndarray]) -> None:
        """Frees the last batch, and has sampling use these weights. It also precedes the first batch."""

    def close(self) -> None:
        """Closes any envs that it steps itself."""
