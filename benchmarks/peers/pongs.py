"""ale-py's vector env of Pong, as AxiomRL's atari family sets it up.

Its own Python class needs Gymnasium 1, which Sample Factory and PufferLib cannot use. So this wraps the C++
interface behind that class.
"""

import gymnasium as gym
import numpy as np


class Pongs:
    single_observation_space = gym.spaces.Box(0, 255, (4, 84, 84), np.uint8)
    single_action_space = gym.spaces.Discrete(6)

    def __init__(self, count, threads):
        from ale_py import roms
        from ale_py._ale_py import ALEVectorInterface

        self.count = count
        self.ale = ALEVectorInterface(
            rom_path=roms.get_rom_path("pong"), num_envs=count, num_threads=threads,
            use_fire_reset=False, reward_clipping=False, repeat_action_probability=0,
        )  # fmt: skip

    def reset(self, seed=None):
        return self.ale.reset(np.arange(self.count), np.full(self.count, -1))

    def step(self, actions):
        self.ale.send(np.asarray(actions, np.int64).reshape(-1), np.ones(self.count, np.float32))
        return self.ale.recv()
