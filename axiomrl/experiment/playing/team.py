"""A checkpoint's policies, or chance, acting on a row of envs outside of training."""

import numpy as np
import torch

from axiomrl.envs.adapters.batch import Columns
from axiomrl.envs.spaces.layout import Arrays
from axiomrl.envs.spaces.policy_map import PolicyMap
from axiomrl.experiment.playing.agent import trained_policy
from axiomrl.models.stateful import StatefulPolicy
from axiomrl.storage.checkpoints import Checkpoint


class Team:
    """`rows` are the envs' observations, as `policy_map` stores them, and their actions."""

    def __init__(
        self, who: Checkpoint | str, policy_map: PolicyMap, rows: Arrays, stochastic: bool, seed: int
    ) -> None:
        # An opponent may share the same agents out among its policies in another way.
        same_agents = isinstance(who, Checkpoint) and len(who.policy_map.agents) == len(policy_map.agents)
        self._cast = cast = who.policy_map if isinstance(who, Checkpoint) and same_agents else policy_map
        roles, columns = range(len(cast.roles)), len(rows["action"])
        policies = [trained_policy(who, role) for role in roles] if isinstance(who, Checkpoint) else []
        self._policies = [StatefulPolicy(policy, columns) for policy in policies]
        self._policy_of_column, self._greedy = np.resize(cast.policy_of_column, columns), not stochastic
        self._views = [
            policy_map.view(policy_map.policy_of_column[cast.policy_of_column.index(role)], rows)
            for role in roles
        ]
        self._blanks = [policy.layout.empty_rows(columns) for policy in policies]
        self._rng, self._torch_rng = np.random.default_rng(seed), torch.Generator().manual_seed(seed)

    def act(self, due: np.ndarray, final: Columns) -> None:
        """Writes the actions of the columns that are `due`, and forgets the episodes of the `final` ones."""
        for policy in self._policies:
            policy.clear(final)
        for role, view in enumerate(self._views):
            if len(columns := np.flatnonzero(due & (self._policy_of_column == role))):
                view["action"][columns] = self._actions(role, columns)

    def _actions(self, role: int, columns: np.ndarray) -> np.ndarray:
        if not self._policies:
            rows = {name: array[columns] for name, array in self._views[role].items()}
            return self._cast.layouts[role].random_actions(rows, len(columns), self._rng)
        arrays = self._blanks[role] | self._views[role]
        tensors = {name: torch.from_numpy(array[columns]) for name, array in arrays.items()}
        return self._policies[role].act(tensors, self._greedy, self._torch_rng, columns).numpy()
