"""What a learner asks of wherever its trajectories come from."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import numpy as np

from axiomrl.device.staging import Tensors
from axiomrl.shared.counters import EpisodeSummary

POLL_SECONDS = 0.1  # the longest that `next_batch` waits, where it can choose


@dataclass(frozen=True)
class Batch:
    """Trajectories on the learner's device, and what the host knows of them."""

    stored: Tensors  # the rows as a slot holds them, with `valid` and `column`
    arrange: Callable[[Tensors], Tensors]
    steps: int
    episodes: list[EpisodeSummary]  # that ended in it
    stale_steps: int = 0  # of its steps, masked for their lag
    max_lag: int = 0
    metrics: dict[str, float] = field(default_factory=dict)  # such as the mean `policy_lag`
    node_steps: dict[str, int] = field(default_factory=dict)  # of its steps, from each other machine

    @cached_property
    def tensors(self) -> Tensors:
        """The trajectories that an algorithm takes. They are arranged in the thread that first asks."""
        return self.arrange(self.stored)


class BatchSource(Protocol):
    """Gives batches, takes them back, and is shown new weights."""

    def next_batch(self) -> Batch | None:
        """None if there is none yet, so that the caller can look up from its work. Then it asks again."""

    def publish(self, version: int, weights: Callable[[], np.ndarray]) -> None:
        """Takes the last batch back, and samples on with this version. It comes before the first, too."""

    def close(self) -> None:
        """Closes any envs that it steps itself."""
