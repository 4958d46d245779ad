"""An env with a varying number of entities: collect every coin on a square before time runs out."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

MOVES = np.array([[1, 0], [-1, 0], [0, 1], [0, -1]], np.float32) * 0.2
REACH, STEPS_PER_COIN, STEP_COST = 0.2, 12, 0.02


class Coins(gym.Env[dict[str, Any], Any]):
    """Up to `coins` of them lie in random ones of the `slots`, and are seen from where the agent stands."""

    def __init__(self, coins: int = 3, slots: int = 8) -> None:
        self.coins, self._slots = coins, slots
        self.action_space = spaces.Discrete(len(MOVES))
        self.observation_space = spaces.Dict(
            coins=spaces.Box(-2, 2, (slots, 2)),
            present=spaces.MultiBinary(slots),
            time_left=spaces.Box(0, np.inf, (1,)),
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[dict[str, Any], dict[str, Any]]:
        super().reset(seed=seed)
        count = self.np_random.integers(1, self.coins + 1)
        self._present = self.np_random.permutation(self._slots) < count
        self._places = self.np_random.uniform(-1, 1, (self._slots, 2)).astype(np.float32)
        self._agent, self._time_left = np.zeros(2, np.float32), STEPS_PER_COIN * int(count)
        return self._observation(), {}

    def step(self, action: Any) -> tuple[dict[str, Any], float, bool, bool, dict[str, Any]]:
        self._agent, self._time_left = (self._agent + MOVES[action]).clip(-1, 1), self._time_left - 1
        taken = self._present & (np.abs(self._places - self._agent).max(1) < REACH)
        self._present &= ~taken
        terms, success = {"coins": float(taken.sum()), "time": -STEP_COST}, not self._present.any()
        info = {"reward": terms, "success": success}
        return self._observation(), sum(terms.values()), success or not self._time_left, False, info

    def _observation(self) -> dict[str, Any]:
        return {
            "coins": (self._places - self._agent) * self._present[:, None],
            "present": self._present.astype(np.int8),
            "time_left": np.array([self._time_left], np.float32),
        }
