"""Envs whose steps cost a known time."""

import time
from typing import Any

import gymnasium as gym
import numpy as np


class Paced(gym.Env):
    """That `share` of its steps take `seconds`, asleep or else computing."""

    observation_space, action_space = gym.spaces.Box(0, 1, (2,)), gym.spaces.Discrete(2)

    def __init__(self, seconds: float, share: float = 1, sleeps: bool = True) -> None:
        self._seconds, self._share, self._sleeps = seconds, share, sleeps

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        """Episodes last ten steps."""
        super().reset(seed=seed)
        self._age = 0
        return np.zeros(2, np.float32), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        """Pays for action 1."""
        seconds = self._seconds * (self.np_random.random() < self._share)
        if self._sleeps and seconds:
            time.sleep(seconds)
        elif seconds:
            until = time.process_time() + seconds
            while time.process_time() < until:
                pass
        self._age += 1
        return np.zeros(2, np.float32), float(action), self._age == 10, False, {}
