"""Envs whose observations and infos can be told from their step alone."""

from functools import partial

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper
from torch.utils._pytree import tree_map_only

from tests.running import ROOT

COINS = f"{ROOT}/examples/coins/coins.py:Coins"


class Clock(gym.Env):
    """Shows 1, 2, ... An episode pays the level that it began at."""

    observation_space = spaces.Dict(time=spaces.Box(0, 99, (1,)), parity=spaces.Discrete(2, start=3))
    action_space = spaces.Discrete(2)

    def __init__(self, length=4, level=0):
        self.length, self.level = length, level

    def reset(self, *, seed=None, options=None):
        self.time, self.began = 1, self.level
        return self._seen(), {"reward": {"a": 100.0}}

    def step(self, action):
        self.time += 1
        over = self.time > self.length
        info = {"reward": {"a": float(self.time)}, "level": self.began}
        return self._seen(), float(self.began * over), False, over, info

    def _seen(self):
        return {"time": np.array([self.time], np.float32), "parity": np.int64(3 + self.time % 2)}


def clocks(num_envs, mode, tensors=False):
    envs = SyncVectorEnv(
        [partial(Clock, 3 + at % 2) for at in range(num_envs)], autoreset_mode=AutoresetMode[mode]
    )
    return InTensors(envs) if tensors else envs


class InTensors(VectorWrapper):
    def reset(self, **options):
        observation, info = self.env.reset(**options)
        return tree_map_only(np.ndarray, torch.tensor, observation), info

    def step(self, actions):
        *results, info = self.env.step(actions.numpy())
        return *tree_map_only(np.ndarray, torch.tensor, results), info


def without_velocities(env):
    space = spaces.Box(-5, 5, (2,))
    return gym.wrappers.TransformObservation(env, lambda seen: seen[::2], space)


CLOCK = {"env": "tests.controls.envs:Clock", "stagger": False}
EVERY_SOURCE = [CLOCK] + [
    {"env": "tests.controls.envs:clocks", "env_kwargs": {"mode": mode, "tensors": tensors}, "stagger": False}
    for tensors in (False, True)
    for mode in ("NEXT_STEP", "SAME_STEP", "DISABLED")
]
