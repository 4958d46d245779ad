"""What the peers' scripts share: their one argument, their result, and the envs in their fastest form."""

import json
import sys
from types import SimpleNamespace

import gymnasium as gym
import numpy as np

from benchmarks.gpu.workloads import WORKLOADS
from benchmarks.peers.workloads import steady_rate


def read_request():
    """Returns the workload, and the JSON argument: its workload, shrink, device, workers and seconds."""
    request = SimpleNamespace(**json.loads(sys.argv[1]))
    return WORKLOADS[request.workload].shrunk(request.shrink), request


def print_result(marks, note=""):
    """Prints the line that the report is made from."""
    print(json.dumps({"steps_per_second": steady_rate(marks), "note": note}), flush=True)


def batch_of(work, count):
    """Returns `count` of a workload's envs. Their `step` gives arrays of observations, rewards and ends."""
    return {"loop": Looped, "array": ArrayCartPole, "atari": Pong}[work.kind](work, count)


class Looped:
    """Single envs, stepped in turn."""

    def __init__(self, work, count):
        self.envs = [gym.make(work.env) for _ in range(count)]
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, self.envs[0].observation_space.shape)
        self.action_space = self.envs[0].action_space

    def reset(self):
        self.observations = np.array([env.reset()[0] for env in self.envs], np.float32)
        return self.observations

    def step(self, actions):
        rewards, ends = np.zeros(len(self.envs), np.float32), np.zeros(len(self.envs), bool)
        for index, env in enumerate(self.envs):
            observation, rewards[index], terminated, truncated, _ = env.step(actions[index])
            ends[index] = terminated or truncated
            self.observations[index] = env.reset()[0] if terminated or truncated else observation
        return self.observations, rewards, ends


class ArrayCartPole:
    """Gymnasium's CartPole in NumPy."""

    observation_space, action_space = gym.spaces.Box(-np.inf, np.inf, (4,)), gym.spaces.Discrete(2)

    def __init__(self, work, count):
        from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv

        self.inner = CartPoleVectorEnv(num_envs=count)

    def reset(self):
        return self.inner.reset()[0].astype(np.float32)

    def step(self, actions):
        observations, rewards, terminated, truncated, _ = self.inner.step(np.int64(actions).ravel())
        return observations.astype(np.float32), rewards, terminated | truncated


class Pong:
    """ale-py's vector env, without its Gymnasium wrapper, which the peers' Gymnasium is too old for."""

    observation_space, action_space = gym.spaces.Box(0, 255, (4, 84, 84), np.uint8), gym.spaces.Discrete(6)

    def __init__(self, work, count):
        from ale_py import _ale_py, roms

        _ale_py.ALEInterface.setLoggerMode(_ale_py.LoggerMode.Error)
        self.count = count
        self.inner = _ale_py.ALEVectorInterface(
            rom_path=roms.get_rom_path("pong"), num_envs=count, num_threads=1, use_fire_reset=False
        )

    def reset(self):
        return self.inner.reset(np.arange(self.count), np.full(self.count, -1))[0]

    def step(self, actions):
        self.inner.send(np.asarray(actions, np.int32).ravel(), np.ones(self.count, np.float32))
        observations, rewards, terminated, truncated, _ = self.inner.recv()
        return observations, rewards.astype(np.float32), terminated | truncated
