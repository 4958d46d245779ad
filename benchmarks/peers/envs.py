"""A workload's envs for the peers, as batches in their fastest form."""

import gymnasium as gym
import numpy as np


def batch_of(request, count):
    """Returns `count` of the requested envs. Their `step` gives arrays of observations, rewards and ends."""
    if request.work.kind == "atari":
        return Pong(count, request.env_threads)
    return ArrayCartPole(count) if request.work.kind == "array" else Looped(request.work.env, count)


class Looped:
    """Single envs, stepped in turn."""

    def __init__(self, name, count):
        self.envs = [gym.make(name) for _ in range(count)]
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

    def __init__(self, count):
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

    def __init__(self, count, threads):
        from ale_py import _ale_py, roms

        _ale_py.ALEInterface.setLoggerMode(_ale_py.LoggerMode.Error)
        self.count = count
        self.inner = _ale_py.ALEVectorInterface(
            rom_path=roms.get_rom_path("pong"), num_envs=count, num_threads=threads,
            use_fire_reset=False, reward_clipping=False, repeat_action_probability=0,
        )  # fmt: skip

    def reset(self):
        return self.inner.reset(np.arange(self.count), np.full(self.count, -1))[0]

    def step(self, actions):
        self.inner.send(np.asarray(actions, np.int32).ravel(), np.ones(self.count, np.float32))
        observations, rewards, terminated, truncated, _ = self.inner.recv()
        return observations, rewards.astype(np.float32), terminated | truncated
