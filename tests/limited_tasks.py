"""Tasks with a cost, and tasks with a mirror symmetry."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class SpeedLimit(gym.Wrapper):
    """A step costs 1 above the speed that Safety-Gymnasium sets for HalfCheetah."""

    def step(self, action):
        *results, info = self.env.step(action)
        return *results, info | {"cost": float(info["x_velocity"] > 3.2096)}


class Toll(gym.Env):
    """Each of 20 steps takes a road that pays 1 and costs `toll`, or a free one that pays nothing.

    The observation is the step's number, and the info has that too.
    """

    observation_space, action_space = spaces.Box(0, 20, (1,)), spaces.Discrete(2)

    def __init__(self, toll=1.0):
        self.toll = toll

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        info = {"cost": self.toll * action, "at": {"step": self.steps}}
        self.steps += 1
        return np.float32([self.steps]), float(action), self.steps == 20, False, info


class OneSide(gym.Env):
    """A point must go to a goal on a line. The goal lies on this `side`, and shows for `shown` steps.

    Each of 12 steps pays 1 less the distance to the goal. Going straight there gets about 10.
    """

    observation_space = spaces.Box(-4, 4, (2,))

    def __init__(self, side=1, shown=12, box=False):
        self.side, self.shown, self.box = side, shown, box
        self.action_space = spaces.Box(-1, 1, (1,)) if box else spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.goal, self.steps = 0.0, self.side * self.np_random.choice([0.5, 1, 1.5]), 0
        return self._seen(), {}

    def step(self, action):
        self.place += 0.25 * float(action[0] if self.box else action - 1)
        self.steps += 1
        return self._seen(), 1 - abs(self.place - self.goal), self.steps == 12, False, {}

    def _seen(self):
        return np.float32([self.place, self.goal * (self.steps < self.shown)])


def mirror_line(observation, action):
    return -observation, -action if action.is_floating_point() else 2 - action


class Steady(gym.Env):
    """Every step pays 1, until a time limit of five."""

    observation_space = action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        return np.float32(self.np_random.normal(0, 0.1, 1).clip(-1, 1)), 1.0, False, self.steps == 5, {}


class Costly(gym.Wrapper):
    """Every step costs 1, whatever is done."""

    def step(self, action):
        *results, info = self.env.step(action)
        return *results, info | {"cost": 1}
