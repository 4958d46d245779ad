"""What a learner drives: one policy's algorithm, or a trainer that is made of trainers."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from axiomrl.algorithms.parts.base import Algorithm
from axiomrl.models.policy import Tensors
from axiomrl.models.weights import FlatWeights
from axiomrl.shared.counters import Counters, EpisodeSummary


class Trainer(ABC):
    """`update` is as an algorithm's, and `algorithms` has that of each policy."""

    update: Callable[[Any, float, Callable[[], bool]], Tensors]
    algorithms: list[Algorithm]

    @property
    def gradient_steps(self) -> int:
        """Of all its policies."""
        return sum(each.gradient_steps for each in self.algorithms)

    @abstractmethod
    def weights(self) -> np.ndarray:
        """Those of all its policies, end to end, on the host."""

    @abstractmethod
    def review(self, statistics: Tensors) -> dict[str, float]:
        """Brings an update's statistics to the host, in one transfer, and shows them to the algorithms."""

    def after_update(self, episodes: list[EpisodeSummary], counters: Counters) -> None:  # noqa: B027
        """Is shown the episodes that ended in the batch, before the weights are published."""

    def metrics(self) -> dict[str, float]:
        """Further ones for a report, as they are now."""
        return {}

    def state_dict(self) -> dict[str, Any]:
        """What a checkpoint keeps beside the algorithms' states."""
        return {}


class PolicyTrainer(Trainer):
    """Of one policy."""

    def __init__(self, algorithm: Algorithm) -> None:
        self.algorithms, self.update = [algorithm], algorithm.update
        self._flat = FlatWeights(algorithm.policy)

    def weights(self) -> np.ndarray:
        return self._flat.get().cpu().numpy()

    def review(self, statistics: Tensors) -> dict[str, float]:
        fetched = on_host(statistics)
        self.algorithms[0].review(fetched)
        return fetched


def on_host(statistics: Tensors) -> dict[str, float]:
    """Scalars of any devices, with one wait for each."""
    fetched: dict[str, float] = {}
    for device in {each.device for each in statistics.values()}:
        own = {name: each for name, each in statistics.items() if each.device == device}
        fetched |= zip(own, torch.stack(list(own.values())).tolist(), strict=True)
    return {name: fetched[name] for name in statistics}
