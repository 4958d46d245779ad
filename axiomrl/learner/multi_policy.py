"""Every policy of a run with its algorithm, as the one trainer that the learner drives."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import torch

from axiomrl.algorithms.parts.base import Algorithm
from axiomrl.envs.policy_map import PolicyMap
from axiomrl.models.flat import FlatWeights
from axiomrl.models.policy import Tensors
from axiomrl.shared.counters import Counters, EpisodeSummary


class Coach(Protocol):
    """Decides, between updates, who plays whom or who is replaced."""

    def take_stock(self, episodes: list[EpisodeSummary]) -> None: ...

    def standings(self) -> dict[str, float]: ...

    def state_dict(self) -> dict[str, Any]: ...


class MultiPolicyTrainer:
    """All policies update once per batch, each from its own columns, so they share one version."""

    def __init__(
        self,
        policy_map: PolicyMap,
        algorithms: list[Algorithm],
        counters: Counters,
        save: Callable[["MultiPolicyTrainer"], None],
    ) -> None:
        self.policy_map, self.algorithms, self.counters, self._save = policy_map, algorithms, counters, save
        self.coach: Coach | None = None
        self._flats = [FlatWeights(each.policy) for each in algorithms]
        self._prefixes = [f"policy/{name}/" for name in policy_map.names] if len(algorithms) > 1 else [""]
        self._oldest_versions = [0] * len(algorithms)
        self._columns: list[torch.Tensor] = []

    def weights(self) -> np.ndarray:
        return np.concatenate([flat.get().cpu().numpy() for flat in self._flats])

    def update(self, batch: Tensors, progress: float, should_stop: Callable[[], bool]) -> Tensors:
        statistics: Tensors = {}
        device, skipped = self.algorithms[0].device, []
        for index, (algorithm, prefix) in enumerate(zip(self.algorithms, self._prefixes, strict=True)):
            before = algorithm.gradient_steps
            own = algorithm.update(self._share(index, batch) if prefix else batch, progress, should_stop)
            self.counters.gradient_steps += algorithm.gradient_steps - before
            skipped.append(own.pop("skipped_steps"))
            statistics |= {prefix + name: value for name, value in own.items()}
        if len(skipped) == 1:
            return statistics | {"skipped_steps": skipped[0]}
        total = torch.stack([each.to(device) for each in skipped]).sum()
        return {name: value.to(device) for name, value in statistics.items()} | {"skipped_steps": total}

    def take_stock(self, episodes: list[EpisodeSummary]) -> None:
        if self.coach:
            self.coach.take_stock(episodes)

    def review(self, statistics: dict[str, float]) -> None:
        for algorithm, prefix in zip(self.algorithms, self._prefixes, strict=True):
            own = {
                name.removeprefix(prefix): each
                for name, each in statistics.items()
                if name.startswith(prefix)
            }
            algorithm.review(own)

    def standings(self) -> dict[str, float]:
        return self.coach.standings() if self.coach else {}

    def save(self) -> None:
        self._save(self)

    def copy(self, source: int, target: int, settings: dict[str, Any]) -> None:
        """One policy takes another's weights, normalisers and optimiser, and goes on with these settings."""
        self.algorithms[target] = new = self.algorithms[target].retuned(**settings)
        new.load_state_dict(self.algorithms[source].state_dict())
        # Rows that its former self is still sampling are too far off-policy to learn from.
        self._oldest_versions[target] = self.counters.version

    def _share(self, index: int, batch: Tensors) -> Tensors:
        if not self._columns:
            policy_of_column = np.resize(self.policy_map.policy_of_column, batch["valid"].shape[1])
            self._columns = [
                torch.from_numpy(np.flatnonzero(policy_of_column == each)).to(batch["valid"].device)
                for each in range(len(self.algorithms))
            ]
        device = self.algorithms[index].device
        own = {
            name: values.index_select(1, self._columns[index]).to(device)
            for name, values in self.policy_map.view(index, batch).items()
        }
        return own | {"valid": own["valid"] & (own["version"] >= self._oldest_versions[index])}
