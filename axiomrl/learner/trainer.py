"""The trainer holds an algorithm for each policy, and gives each algorithm its own columns of a batch."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from axiomrl.algorithms.parts.base import Algorithm
from axiomrl.envs.spaces.policy_map import PolicyMap
from axiomrl.models.policy import Tensors
from axiomrl.models.weights import FlatWeights
from axiomrl.shared.counters import Counters, EpisodeSummary


class Trainer:
    """All policies update once per batch, so they share one version."""

    def __init__(self, policy_map: PolicyMap, algorithms: list[Algorithm]) -> None:
        self.policy_map = policy_map
        self.algorithms = algorithms
        self._flat = [FlatWeights(algorithm.policy) for algorithm in algorithms]
        self._prefixes = [f"policy/{name}/" for name in policy_map.names] if len(algorithms) > 1 else [""]
        self._oldest_versions = [0] * len(algorithms)
        self._columns: list[torch.Tensor] = []

    @property
    def gradient_steps(self) -> int:
        return sum(algorithm.gradient_steps for algorithm in self.algorithms)

    def weights(self) -> np.ndarray:
        vectors = [flat.get().cpu().numpy() for flat in self._flat]
        return np.concatenate(vectors) if len(vectors) > 1 else vectors[0]

    def update(self, batch: Tensors, progress: float, should_stop: Callable[[], bool]) -> list[Tensors]:
        """Updates every policy. Returns each algorithm's statistics, which are still on its device."""
        return [
            algorithm.update(self._share(index, batch), progress, should_stop)
            for index, algorithm in enumerate(self.algorithms)
        ]

    def review(self, statistics: list[Tensors]) -> dict[str, float]:
        """Brings an update's statistics to the host, shows them to the algorithms, and names them."""
        named = {"skipped_steps": 0.0}
        for algorithm, prefix, own in zip(self.algorithms, self._prefixes, statistics, strict=True):
            algorithm.review(fetched := _on_host(own))
            named["skipped_steps"] += fetched.pop("skipped_steps")
            named |= {prefix + name: value for name, value in fetched.items()}
        return named

    def copy(self, source: int, target: int, settings: dict[str, Any], version: int) -> None:
        """Gives policy `target` the weights, normalisers and optimiser of `source`, and these settings."""
        self.algorithms[target] = self.algorithms[target].retuned(**settings)
        self.algorithms[target].load_state_dict(self.algorithms[source].state_dict())
        # Rows from the target's old weights are still arriving, and are too far off-policy to learn from.
        self._oldest_versions[target] = version

    def after_update(self, episodes: list[EpisodeSummary], counters: Counters) -> None:
        """A hook for PBT and self-play. It gets the batch's ended episodes before weights are published."""

    def metrics(self) -> dict[str, float]:
        return {}

    def state_dict(self) -> dict[str, Any]:
        """What a checkpoint keeps beside the algorithms' states."""
        return {}

    def _share(self, index: int, batch: Tensors) -> Tensors:
        if len(self.algorithms) == 1:
            return batch
        if not self._columns:
            policies = np.resize(self.policy_map.policy_of_column, batch["valid"].shape[1])
            self._columns = [
                torch.from_numpy(np.flatnonzero(policies == policy)).to(batch["valid"].device)
                for policy in range(len(self.algorithms))
            ]
        # A batch that was left on the host is for a replay there.
        device = "cpu" if batch["valid"].is_cpu else self.algorithms[index].device
        own = {
            name: values.index_select(1, self._columns[index]).to(device)
            for name, values in self.policy_map.view(index, batch).items()
        }
        return own | {"valid": own["valid"] & (own["version"] >= self._oldest_versions[index])}


def _on_host(statistics: Tensors) -> dict[str, float]:
    """Fetches scalars from any devices, with one wait for each device."""
    fetched: dict[str, float] = {}
    for device in {value.device for value in statistics.values()}:
        own = {name: value for name, value in statistics.items() if value.device == device}
        fetched |= zip(own, torch.stack(list(own.values())).tolist(), strict=True)
    return {name: fetched[name] for name in statistics}
