"""Small envs whose right answer is known. Each reduces a fault that users of other trainers met.

axiomrl-run --env tests.probes:OffsetActions
"""

import multiprocessing
import os
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Quiz(gym.Env):
    """Ten questions an episode, 0.1 for a right answer: the best return is 1.

    An action outside the action space is an error.
    """

    observation_space = spaces.Box(0, 1, (3,))
    action_space = spaces.Discrete(3)

    def observe(self):
        return np.eye(3, dtype=np.float32)[self.cue]

    def answer(self):
        return self.cue

    def score(self, action):
        return float(np.mean(np.equal(action, self.answer())))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.asked = 0
        return self._ask(), {}

    def step(self, action):
        assert self.action_space.contains(action), f"{action!r} is not in {self.action_space}"
        reward = 0.1 * self.score(action)
        self.asked += 1
        return self._ask(), reward, self.asked == 10, False, {}

    def _ask(self):
        self.cue = int(self.np_random.integers(3))
        return self.observe()


class OffsetActions(Quiz):
    """Neither space starts at 0."""

    observation_space = spaces.Discrete(3, start=5)
    action_space = spaces.Discrete(3, start=-1)

    def observe(self):
        return self.cue + 5

    def answer(self):
        return self.cue - 1


class NestedObservation(Quiz):
    """Nested float64 parts, returned in another key order than they were declared in."""

    observation_space = spaces.Dict(
        b=spaces.Dict(y=spaces.Box(0, 1, (3,), np.float64), x=spaces.Discrete(2)),
        a=spaces.Tuple((spaces.Box(-1, 1, (2, 2), np.float64), spaces.MultiBinary(2))),
    )

    def observe(self):
        noise = self.np_random.uniform(-1, 1, (2, 2))
        return {"a": (noise, np.ones(2, np.int8)), "b": {"x": 1, "y": np.eye(3)[self.cue]}}


class GridActions(Quiz):
    """A two-dimensional MultiDiscrete action keeps its shape."""

    action_space = spaces.MultiDiscrete([[3, 3], [3, 4]])

    def answer(self):
        return (self.cue + np.array([[0, 1], [2, 0]])) % 3


class BoundedActions(Quiz):
    """Bounds that are not symmetric around 0."""

    action_space = spaces.Box(0, 5, (1,))

    def answer(self):
        return np.array([0.5 + 2 * self.cue], np.float32)

    def score(self, action):
        return max(0.0, 1 - abs(float(action[0] - self.answer()[0])) / 3)


class SparseMask(Quiz):
    """Three legal actions of 1,400; an illegal one is an error."""

    LEGAL = (7, 700, 1399)
    action_space = spaces.Discrete(1400)
    observation_space = spaces.Dict(observation=Quiz.observation_space, action_mask=spaces.MultiBinary(1400))

    def observe(self):
        mask = np.zeros(1400, np.int8)
        mask[list(self.LEGAL)] = 1
        return {"observation": super().observe(), "action_mask": mask}

    def answer(self):
        return self.LEGAL[self.cue]

    def score(self, action):
        assert action in self.LEGAL, f"illegal action {action}"
        return super().score(action)


class Recall(Quiz):
    """Only the first observation shows the cue, and only the last answer pays.

    The best return is 1 with memory and 1/3 without.
    """

    def _ask(self):
        return super()._ask() if self.asked == 0 else np.zeros(3, np.float32)

    def score(self, action):
        return 10 * super().score(action) if self.asked == 9 else 0.0


class HasChild(Quiz):
    """Starts a process of its own, as many simulators do."""

    def __init__(self):
        self.child = multiprocessing.Process(target=time.sleep, args=(600,))
        self.child.start()

    def close(self):
        self.child.kill()


class Faulty(Quiz):
    """Fails at its step `at`: once in the whole run if `marker` is a path, else in every env.

    `fault` is raise, exit, hang or nan.
    """

    def __init__(self, fault="raise", marker=None, at=2000):
        self.fault, self.marker, self.at, self.steps = fault, marker, at, 0

    def step(self, action):
        observation, *rest = super().step(action)
        self.steps += 1
        if self.steps == self.at and self._first():
            if self.fault == "raise":
                raise RuntimeError("the simulator lost its connection")
            if self.fault == "exit":
                os._exit(139)
            if self.fault == "hang":
                time.sleep(3600)
            observation = np.full(3, np.nan, np.float32)
        return observation, *rest

    def _first(self):
        if self.marker is None:
            return True
        try:
            Path(self.marker).touch(exist_ok=False)
        except FileExistsError:
            return False
        return True


class TimeLimited(gym.Env):
    """Pays 0 on leaving the start, then 1 a step; cut off after 5 steps; reuses one array.

    With gamma 0.9 the value of [1] is 10. Treating the cut as an end gives about 2.3, and
    bootstrapping from the next episode's first observation about 7.8.
    """

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self):
        self.state = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state[0], self.steps = 0, 0
        return self.state, {}

    def step(self, action):
        reward = float(self.state[0])
        self.state[0], self.steps = 1, self.steps + 1
        return self.state, reward, False, self.steps == 5, {}
