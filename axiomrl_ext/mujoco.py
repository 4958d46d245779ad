"""Gymnasium's MuJoCo tasks."""

import gymnasium as gym

from axiomrl.envs.families import EnvFamily


def is_mujoco(name: str) -> bool:
    return name in gym.registry and str(gym.registry[name].entry_point).startswith("gymnasium.envs.mujoco")


class MuJoCo(EnvFamily):
    preset, extra, modules = "mujoco", "mujoco", ("mujoco", "imageio", "gymnasium.envs.mujoco")

    def matches(self) -> bool:
        return not self.module and is_mujoco(self.name)
