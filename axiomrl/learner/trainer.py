"""What the engine needs of a run's algorithms and of its checkpoints. It knows neither."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from axiomrl.models.policy import Policy, Tensors
from axiomrl.sampling.pipeline import Pipeline
from axiomrl.shared.counters import Counters, EpisodeSummary


class Trainer(Protocol):
    """Every policy of a run, with what trains it."""

    counters: Counters  # the trainer counts its gradient steps, and the learner all else

    def weights(self) -> np.ndarray:
        """Those of all policies, end to end."""

    def update(self, batch: Tensors, progress: float, should_stop: Callable[[], bool]) -> Tensors:
        """Returns scalar statistics; `skipped_steps` counts gradient steps left out as not finite."""

    def take_stock(self, episodes: list[EpisodeSummary]) -> None:
        """Is shown the episodes that ended in that batch, before the weights are published."""

    def review(self, statistics: dict[str, float]) -> None:
        """Is shown the statistics once they have reached the host."""

    def standings(self) -> dict[str, float]:
        """Further metrics, as they are now."""

    def save(self) -> None: ...


class Job(Protocol):
    def make_policy(self, index: int = 0) -> Policy:
        """One to act with. Its weights will be replaced."""

    def restore(self, pipeline: Pipeline) -> Trainer:
        """From the newest whole checkpoint, on the run's device."""
