"""Envs that show what the engine does with them. This module must not import torch."""

import ctypes
import os
import random
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from tests.probes import HasChild, Quiz


class Counting(gym.Env):
    """Shows its own number and a count of its observations. Pays that count, plus half the action."""

    observation_space = spaces.Box(0, np.inf, (2,))
    action_space = spaces.Discrete(2)

    def __init__(self, length=5, truncate=False, fail_at=None):
        self.length, self.truncate, self.fail_at = length, truncate, fail_at
        self.number, self.count = None, -1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.number = self.number or int(self.np_random.integers(1, 2**23))
        self.age = 0
        return self._observe(), {}

    def step(self, action):
        if self.count == self.fail_at:
            raise RuntimeError("the counter jammed")
        reward, self.age = self.count + action / 2, self.age + 1
        ended = self.age == self.length
        info = {"age": self.age, "nested": {"won": True}, "note": "text"}
        return self._observe(), reward, ended and not self.truncate, ended and self.truncate, info

    def _observe(self):
        self.count += 1
        return np.array([self.number, self.count], np.float32)


class WithoutTorch(Counting):
    def step(self, action):
        assert "torch" not in sys.modules
        return super().step(action)


class SeesItsCpus(Counting):
    def _observe(self):
        cpus = os.sched_getaffinity(0)
        return np.array([min(cpus), len(cpus)], np.float32)


class Paid(Counting):
    """Pays its `wage` for each episode, whatever is done."""

    def __init__(self, wage=1.0, breaks_on_step=False):
        super().__init__(length=1)
        self.wage, self.breaks_on_step = wage, breaks_on_step

    def step(self, action):
        assert not self.breaks_on_step
        observation, _, *rest = super().step(action)
        return observation, self.wage, *rest


class PaysForOne(gym.Env):
    observation_space, action_space = spaces.Box(0, 1, (2,)), spaces.Discrete(2)

    def __init__(self, sign=1):
        self.sign = sign

    def reset(self, *, seed=None, options=None):
        return np.zeros(2, np.float32), {}

    def step(self, action):
        return np.zeros(2, np.float32), float(self.sign * action), True, False, {}

    def render(self):
        return np.full((15, 21, 3), 200, np.uint8)


class UsesGlobalRandom(Quiz):
    """Writes its first draws to `folder`, if there is one."""

    def __init__(self, folder=None):
        if folder:
            Path(folder, f"{os.getpid()}-{id(self)}").write_text(f"{random.random()} {np.random.rand()}")

    def _ask(self):
        self.cue = (random.randrange(3) + np.random.randint(3)) % 3
        return self.observe()


class NotesClosing(HasChild):
    """Holds a file in `folder` from when it is made until it is closed, and its child has obeyed SIGTERM."""

    def __init__(self, folder):
        super().__init__()
        self.file = Path(folder, f"{os.getpid()}-{id(self)}")
        self.file.touch()

    def close(self):
        self.child.terminate()
        self.child.join()
        self.file.unlink()


class Sleepy(Quiz):
    def __init__(self, seconds=0.001):
        self.seconds = seconds

    def step(self, action):
        Path("stepping").touch()
        time.sleep(self.seconds)
        return super().step(action)


class FailsToStart(Quiz):
    """Only the first `good` of them can be made."""

    def __init__(self, good):
        made = Path("made")
        with made.open("a") as file:
            file.write(".")
        if made.stat().st_size > good:
            raise ConnectionError("no licence is free")


class BreaksAtOnce(Quiz):
    def __init__(self, how):
        ctypes.string_at(0) if how == "crash" else ctypes.CDLL(None).sleep(3600)


class Unhurried(gym.Wrapper):
    """Keeps a run that a test only watches from taking the CPUs of the other tests."""

    def step(self, action):
        time.sleep(0.002)
        return super().step(action)


class SlowToClose(Quiz):
    def close(self):
        time.sleep(3600 if Path("run").exists() else 0)


class LeavesItsSpace(Quiz):
    observation_space = spaces.Discrete(3)

    def observe(self):
        return 3 if self.asked == 2 else 0


class Breakpoint(Quiz):
    def step(self, action):
        secret = 6 * 7  # noqa: F841
        breakpoint()
        return super().step(action)


class MaskInInfo(Quiz):
    """The cue shows only in which action is forbidden; taking that one is an error."""

    def observe(self):
        return np.zeros(3, np.float32)

    def score(self, action):
        assert action != self.cue, "forbidden"
        return 1.0

    def reset(self, **options):
        return super().reset(**options)[0], {"action_mask": np.arange(3) != self.cue}

    def step(self, action):
        *results, _ = super().step(action)
        ended = results[2]
        return *results, {"action_mask": (np.arange(3) != self.cue) & (not ended)}


class Privileged(Quiz):
    observation_space = spaces.Dict(public=Quiz.observation_space, secret=spaces.Box(-1, 1, (2,)))

    def observe(self):
        return {"public": super().observe(), "secret": self.np_random.uniform(-1, 1, 2).astype(np.float32)}


class Pixels(Quiz):
    """The cue is which third of a channels-last picture is lit."""

    observation_space = spaces.Box(0, 255, (12, 9, 3), np.uint8)

    def observe(self):
        picture = np.zeros((12, 9, 3), np.uint8)
        picture[4 * self.cue : 4 * self.cue + 4] = 255
        return picture


class MixedActions(Quiz):
    action_space = spaces.Dict(
        pick=spaces.Discrete(3, start=2), rest=spaces.Tuple((spaces.MultiBinary(3), spaces.Box(-4, 0, (1,))))
    )

    def score(self, action):
        flags, level = action["rest"]
        near = max(0.0, 1 - abs(float(level[0]) + 1 + self.cue) / 2)
        return ((action["pick"] == 2 + self.cue) + np.mean(flags == self.observe()) + near) / 3


class Spaces(gym.Env):
    """Any spaces at all. An action outside its space is an error."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space
        observation_space.seed(0)

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), f"{action!r} is not in {self.action_space}"
        return self.observation_space.sample(), 0.0, False, False, {}


class Huge(Quiz):
    observation_space = spaces.Box(0, 255, (1000, 1000), np.uint8)

    def observe(self):
        return np.zeros((1000, 1000), np.uint8)


def graph_observations():
    return Spaces(spaces.Dict(net=spaces.Graph(spaces.Discrete(2), None)), spaces.Discrete(2))


def vectorized(num_envs, env, mode, **kwargs):
    from axiomrl.usercode.importing import import_object

    return gym.vector.SyncVectorEnv([lambda: import_object(env)(**kwargs)] * num_envs, autoreset_mode=mode)


def doubled_reward(env):
    return gym.wrappers.TransformReward(env, lambda reward: 2 * reward)


class EitherActions(gym.Env):
    """Pays for a high action, of either kind. A mask forbids the highest, and taking that is an error."""

    observation_space = spaces.Box(-1, 1, (2,))

    def __init__(self, box, masked, ids=False, cost=None):
        self.action_space = spaces.Box(-1, 1, (1,)) if box else spaces.Discrete(3)
        self.shown = with_ids if ids else np.asarray
        if ids:
            grid, unread = spaces.Box(0, 4, (3, 3), np.int16), spaces.Box(-1, 1, (5,))
            self.observation_space = spaces.Dict(place=self.observation_space, grid=grid, unread=unread)
        self.info = {"action_mask": np.int8([1, 1, 0])} if masked else {}
        self.info |= {} if cost is None else {"cost": cost}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self.shown(self.np_random.uniform(-1, 1, 2).astype(np.float32)), self.info

    def step(self, action):
        assert action in self.action_space and not ("action_mask" in self.info and action == 2)
        self.age += 1
        seen = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return self.shown(seen), float(np.sum(action)), self.age == 5, False, self.info


def with_ids(place):
    grid = np.full((3, 3), round(2 + 2 * place[0]), np.int16)
    return {"place": place, "grid": grid, "unread": np.zeros(5, np.float32)}


def picky(num_envs, device="/dev/ttyUSB0"):
    """A vector env of arrays that holds two envs at most, and whose `device` is not torch's."""
    assert num_envs <= 2 and device == "/dev/ttyUSB0"
    return gym.make_vec("CartPole-v1", num_envs)
