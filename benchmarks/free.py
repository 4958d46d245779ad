"""An env and a policy that cost nothing, so that only the engine is left to time. No torch."""

from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv

from axiomrl.envs.spaces.layout import Arrays, Layout

SPACES = {"floats": spaces.Box(-1, 1, (4,)), "pixels": spaces.Box(0, 255, (4, 84, 84), np.uint8)}


class FreeEnv(VectorEnv):
    def __init__(self, num_envs: int, kind: str) -> None:
        self.num_envs, self.metadata = num_envs, {"autoreset_mode": AutoresetMode.NEXT_STEP}
        self.single_observation_space, self.single_action_space = SPACES[kind], spaces.Discrete(6)
        self._observation = np.ones((num_envs, *SPACES[kind].shape), SPACES[kind].dtype)
        self._results = (np.zeros(num_envs), np.zeros(num_envs, bool), np.zeros(num_envs, bool), {})

    def reset(self, **_: Any) -> Any:
        return self._observation, {}

    def step(self, actions: Any) -> Any:
        return self._observation, *self._results


class FreePolicy:
    def __init__(self, layout: Layout, weights: Arrays) -> None:
        self._zeros = np.zeros((100_000, 1), np.float32)

    def act(self, rows: Arrays, rng: Any) -> Any:
        zeros = self._zeros[: len(rows["observation"])]
        return zeros, zeros[:, 0], None
