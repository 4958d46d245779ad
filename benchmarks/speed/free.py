"""An env and a policy that cost nothing, so that only the engine is left to time. No torch."""

from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv

from axiomrl.envs.spaces.layout import Arrays, Fields
from axiomrl.sampling.pipeline import Pipeline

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


class FreeActor:
    """Is given its rows and its weights as any `Actor` is, and always takes action 0."""

    def __init__(
        self, pipeline: Pipeline, policy: int, fields: Fields, carry: Fields, most: int, device: str
    ) -> None:
        self.weights = np.zeros(pipeline.weight_counts[policy], np.float32)
        self._rows = {name: np.zeros((most, *shape), dtype) for name, (shape, dtype) in fields.items()}
        self._actions, self._log_probs = np.zeros((most, 1), np.float32), np.zeros(most, np.float32)

    def use_weights(self) -> None:
        """It reads none."""

    def rng(self, seed: int) -> None:
        """It draws nothing."""

    def inputs(self, count: int) -> Arrays:
        return {name: array[:count] for name, array in self._rows.items()}

    def act(self, count: int, rng: None) -> tuple[Any, ...]:
        return self._actions[:count], self._log_probs[:count]

    def carry(self, seats: np.ndarray) -> Arrays:
        return {}
