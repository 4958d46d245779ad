"""A trainer of several policies, each from its own columns of a batch."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from axiomrl.algorithms.parts.base import Algorithm
from axiomrl.envs.spaces.policy_map import PolicyMap
from axiomrl.learner.trainer import PolicyTrainer, Trainer
from axiomrl.models.policy import Tensors


class MultiPolicyTrainer(Trainer):
    """All policies update once per batch, so they share one version."""

    def __init__(self, policy_map: PolicyMap, algorithms: list[Algorithm]) -> None:
        self.policy_map, self.algorithms, self.update = policy_map, algorithms, self._update_each
        self._trainers = [PolicyTrainer(each) for each in algorithms]
        self._prefixes = [f"policy/{name}/" for name in policy_map.names]
        self._oldest_versions = [0] * len(algorithms)
        self._columns: list[torch.Tensor] = []

    def weights(self) -> np.ndarray:
        return np.concatenate([each.weights() for each in self._trainers])

    def review(self, statistics: Tensors) -> dict[str, float]:
        fetched = {"skipped_steps": 0.0}
        for trainer, prefix in zip(self._trainers, self._prefixes, strict=True):
            names = [name for name in statistics if name.startswith(prefix)]
            own = trainer.review({name.removeprefix(prefix): statistics[name] for name in names})
            fetched["skipped_steps"] += own.pop("skipped_steps")
            fetched |= {prefix + name: value for name, value in own.items()}
        return fetched

    def copy(self, source: int, target: int, settings: dict[str, Any], version: int) -> None:
        """One policy takes another's weights, normalisers and optimiser, and goes on with these settings."""
        self.algorithms[target] = new = self.algorithms[target].retuned(**settings)
        new.load_state_dict(self.algorithms[source].state_dict())
        self._trainers[target] = PolicyTrainer(new)
        # Rows that its former self is still sampling are too far off-policy to learn from.
        self._oldest_versions[target] = version

    def _update_each(self, batch: Tensors, progress: float, should_stop: Callable[[], bool]) -> Tensors:
        statistics: Tensors = {}
        for index, (trainer, prefix) in enumerate(zip(self._trainers, self._prefixes, strict=True)):
            own = trainer.update(self._share(index, batch), progress, should_stop)
            statistics |= {prefix + name: value for name, value in own.items()}
        return statistics

    def _share(self, index: int, batch: Tensors) -> Tensors:
        if not self._columns:
            policies = np.resize(self.policy_map.policy_of_column, batch["valid"].shape[1])
            self._columns = [
                torch.from_numpy(np.flatnonzero(policies == each)).to(batch["valid"].device)
                for each in range(len(self.algorithms))
            ]
        # A batch that was left on the host is for a replay there.
        device = "cpu" if batch["valid"].is_cpu else self.algorithms[index].device
        own = {
            name: values.index_select(1, self._columns[index]).to(device)
            for name, values in self.policy_map.view(index, batch).items()
        }
        return own | {"valid": own["valid"] & (own["version"] >= self._oldest_versions[index])}
