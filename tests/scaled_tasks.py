"""Ordinary tasks whose rewards, observations or actions come in awkward sizes. Their answers are known."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class LatePrize(gym.vector.VectorEnv):
    """`length` steps that each cost `cost`, and 100 at the end. Actions do not matter."""

    metadata = {"autoreset_mode": gym.vector.AutoresetMode.NEXT_STEP}
    single_observation_space, single_action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def __init__(self, num_envs, cost=0.0, length=1000):
        self.num_envs, self.cost, self.length = num_envs, cost, length

    def reset(self, *, seed=None, options=None):
        self.age = 0
        return np.zeros((self.num_envs, 1), np.float32), {}

    def step(self, actions):
        self.age = (self.age + 1) % (self.length + 1)
        ended = np.full(self.num_envs, self.age == self.length)
        observation = np.full((self.num_envs, 1), self.age / self.length, np.float32)
        return observation, np.where(ended, 100, -self.cost), ended, np.zeros_like(ended), {}


class OneStep(gym.Env):
    """Each episode is one step, which pays 1 for naming a cue that `show` shows."""

    observation_space, action_space = spaces.MultiBinary(1), spaces.Discrete(2)
    steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = self.draw()
        return self.show(), {}

    def step(self, action):
        self.steps += 1
        return self.show(), float(self.pay(action)), True, False, {}

    def draw(self):
        return int(self.np_random.integers(2))

    def show(self):
        return np.int8([self.cue])

    def pay(self, action):
        return action == self.cue


class RareFlag(OneStep):
    """A flag is up with that `chance`, in an env's steps from `start` to `stop`.

    A plain step pays `usual`. A flagged one pays `prize` for the high action, and half of that for the low.
    """

    def __init__(self, prize, usual, chance, start=0, stop=10**9, box=False):
        self.prize, self.usual, self.chance, self.flagged = prize, usual, chance, range(start, stop)
        self.action_space = spaces.Box(-1, 1, (1,)) if box else spaces.Discrete(2)

    def draw(self):
        return int(self.np_random.random() < self.chance and self.steps in self.flagged)

    def pay(self, action):
        high = (action[0] + 1) / 2 if np.ndim(action) else action
        return self.prize * (1 + high) / 2 if self.cue else self.usual


class Reading(OneStep):
    """The cue is `base` + `gap` x cue, in that dtype. With `nested`, it lies in a Dict."""

    def __init__(self, base, gap, dtype="float64", nested=False):
        self.base, self.gap, self.dtype, self.nested = base, gap, dtype, nested
        reading = spaces.Box(0, np.iinfo(dtype).max if "int" in dtype else np.inf, (1,), dtype)
        self.observation_space = spaces.Dict(reading=reading) if nested else reading

    def show(self):
        reading = np.array([self.base + self.gap * self.cue], self.dtype)
        return {"reading": reading} if self.nested else reading


class Order(OneStep):
    """The best order is 5 units, of 0 to `high`."""

    def __init__(self, dtype, high=np.inf):
        self.action_space = spaces.Box(0, high, (1,), dtype)

    def pay(self, action):
        return -abs(int(action[0]) - 5)


class FixedGoal(gym.Env):
    """A square grid whose goal is always the far corner. Places are shown `offset` from 0, in that dtype."""

    action_space = spaces.Discrete(4)
    MOVES = np.array([(1, 0), (-1, 0), (0, 1), (0, -1)])

    def __init__(self, side=12, offset=0, dtype="float32"):
        self.side, self.offset, self.dtype = side, offset, dtype
        place = spaces.Box(offset, offset + side - 1, (2,), dtype)
        self.observation_space = spaces.Dict(observation=place, achieved_goal=place, desired_goal=place)

    def show(self):
        place, goal = (
            np.array(self.offset + at, self.dtype) for at in (self.place, np.full(2, self.side - 1))
        )
        return {"observation": place, "achieved_goal": place, "desired_goal": goal}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age, self.place = 0, self.np_random.integers(0, self.side // 3, 2)
        return self.show(), {}

    def compute_terminated(self, achieved, desired, info):
        return (achieved == desired).all(-1)

    def compute_reward(self, achieved, desired, info):
        return self.compute_terminated(achieved, desired, info) - 1.0

    def step(self, action):
        self.age, self.place = self.age + 1, np.clip(self.place + self.MOVES[action], 0, self.side - 1)
        seen = self.show()
        reward = float(self.compute_reward(seen["achieved_goal"], seen["desired_goal"], {}))
        return seen, reward, reward == 0, self.age >= 2.5 * self.side, {}
