"""A checkpoint's policies, or chance, acting on a row of envs outside of training."""

import numpy as np
import torch

from axiomrl.envs.batch import Columns
from axiomrl.envs.layout import Arrays
from axiomrl.envs.roster import Roster
from axiomrl.experiment.playing.agent import trained_policy
from axiomrl.experiment.storage.checkpoints import Checkpoint


class Team:
    """`rows` are the envs' observations, as `roster` stores them, and their actions."""

    def __init__(
        self, who: Checkpoint | str, roster: Roster, rows: Arrays, stochastic: bool, seed: int
    ) -> None:
        # An opponent may share the same agents out among its policies in another way.
        same_agents = isinstance(who, Checkpoint) and len(who.roster.agents) == len(roster.agents)
        self._cast = cast = who.roster if isinstance(who, Checkpoint) and same_agents else roster
        roles, columns = range(len(cast.roles)), len(rows["action"])
        self._policies = [trained_policy(who, role) for role in roles] if isinstance(who, Checkpoint) else []
        self._seats, self._greedy = np.resize(cast.seats, columns), not stochastic
        self._views = [roster.view(roster.seats[cast.seats.index(role)], rows) for role in roles]
        self._blanks = [policy.layout.empty_rows(columns) for policy in self._policies]
        self._state = np.zeros((columns, self._policies[0].state_size if self._policies else 0), np.float32)
        self._chance, self._noise = np.random.default_rng(seed), torch.Generator().manual_seed(seed)

    def act(self, due: np.ndarray, final: Columns) -> None:
        self._state[final] = 0
        for role, view in enumerate(self._views):
            if len(columns := np.flatnonzero(due & (self._seats == role))):
                view["action"][columns] = self._actions(role, columns)

    def _actions(self, role: int, columns: np.ndarray) -> np.ndarray:
        if not self._policies:
            rows = {name: array[columns] for name, array in self._views[role].items()}
            return self._cast.layouts[role].random_actions(rows, len(columns), self._chance)
        arrays = self._blanks[role] | self._views[role] | {"state": self._state}
        tensors = {name: torch.from_numpy(array[columns]) for name, array in arrays.items()}
        tensors["final"] = torch.zeros(len(columns), dtype=torch.bool)
        action, _, state = self._policies[role].act(tensors, self._noise, self._greedy)
        if state is not None:
            self._state[columns] = state
        return action.numpy()
