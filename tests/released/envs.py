"""The envs of the stored runs and of the manual's program. None is random. Never change what they give."""

import os
import signal
import time

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from pettingzoo import ParallelEnv


class Drift(gym.Env):
    """The action pushes a point, whose place is the reward. An episode lasts `size` steps."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}
    observation_space = Box(-20, 20, (4,))

    def __init__(self, box=False, size=7, render_mode=None):
        self.action_space = Box(-2, 2, (1,)) if box else Discrete(2)
        self.size, self.render_mode = size, render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age, self.place = 0, 0.5
        return self.observe(), {}

    def step(self, action):
        self.age += 1
        self.place = 0.5 * self.place + float(np.sum(action)) - 0.25
        return self.observe(), self.place, self.age >= self.size, False, {"age": self.age}

    def observe(self):
        return np.float32([self.place, self.age / 4, np.sin(self.age), np.cos(self.age)])

    def render(self):
        return np.full((16, 16, 3), self.age, np.uint8)


class StopsItsSweep(Drift):
    """Where STOP_SWEEP is set, it stops the sweep that started its run, about halfway through that run."""

    steps = 0

    def step(self, action):
        StopsItsSweep.steps += 1
        if StopsItsSweep.steps == 100 and "STOP_SWEEP" in os.environ:
            os.kill(os.getppid(), signal.SIGTERM)
            time.sleep(1)
        return super().step(action)


class Reach(Drift):
    """Has a goal, for hindsight."""

    observation_space = Dict(
        observation=Drift.observation_space,
        achieved_goal=Box(-20, 20, (1,)),
        desired_goal=Box(-20, 20, (1,)),
    )

    def observe(self):
        goals = {"achieved_goal": np.float32([self.place]), "desired_goal": np.float32([1])}
        return goals | {"observation": super().observe()}

    def step(self, action):
        seen, _, *rest = super().step(action)
        return seen, float(self.compute_reward(seen["achieved_goal"], seen["desired_goal"], {})), *rest

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -np.abs(achieved_goal - desired_goal).sum(-1)


class Rover(Drift):
    """Has nested spaces, and a mask that forbids the first gear."""

    observation_space = Dict(
        lidar=Drift.observation_space, room=Discrete(3), wind=Box(-1, 1, (1,)), action_mask=MultiBinary(3)
    )

    def __init__(self):
        super().__init__()
        self.action_space = Dict(gear=Discrete(3, start=-1), steer=Box(0, 4, (1,)))

    def observe(self):
        seen = {"lidar": super().observe(), "room": self.age % 3, "wind": np.float32([0.5])}
        return seen | {"action_mask": np.int8([0, 1, 1])}

    def step(self, action):
        assert action["gear"] != -1
        return super().step(action["steer"])


class Team(ParallelEnv):
    """Each of two agents has a Drift. If `mixed`, the second has Box actions, and so a policy of its own."""

    metadata = {}
    possible_agents = ["red_0", "blue_0"]

    def __init__(self, mixed=False):
        self.envs = {"red_0": Drift(), "blue_0": Drift(box=mixed)}

    def observation_space(self, agent):
        return Drift.observation_space

    def action_space(self, agent):
        return self.envs[agent].action_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return {name: env.reset()[0] for name, env in self.envs.items()}, {name: {} for name in self.envs}

    def step(self, actions):
        steps = [env.step(actions[name]) for name, env in self.envs.items()]
        if steps[0][2]:
            self.agents = []
        return tuple(dict(zip(self.envs, column, strict=True)) for column in zip(*steps, strict=True))


class Simulator:
    """Many Drifts with Box actions, as tensors. An episode is truncated, and restarts in the same step."""

    metadata = {"autoreset_mode": gym.vector.AutoresetMode.SAME_STEP}
    single_observation_space, single_action_space = Drift.observation_space, Box(-2, 2, (1,))

    def __init__(self, num_envs):
        self.num_envs = num_envs

    def reset(self, *, seed=None, options=None):
        self.age, self.place = torch.zeros(self.num_envs), torch.full((self.num_envs,), 0.5)
        return self.observe(), {}

    def step(self, action):
        self.age, self.place = self.age + 1, 0.5 * self.place + action[:, 0] - 0.25
        final, reward, ended = self.observe(), self.place, self.age >= 7
        self.age, self.place = self.age.masked_fill(ended, 0), self.place.masked_fill(ended, 0.5)
        return self.observe(), reward, torch.zeros_like(ended), ended, {"final_obs": final}

    def observe(self):
        return torch.stack([self.place, self.age / 4, self.age.sin(), self.age.cos()], 1)

    def close(self):
        pass
