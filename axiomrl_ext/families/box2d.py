"""Gymnasium's Box2D tasks, such as LunarLander."""

import gymnasium as gym

from axiomrl.envs.making.families import EnvFamily


class Box2D(EnvFamily):
    """Gymnasium's Box2D envs, such as `--env LunarLander-v3`."""

    preset, extra, modules = "box2d", "box2d", ("Box2D", "pygame")

    def matches(self) -> bool:
        spec = None if self.module else gym.registry.get(self.name)
        return spec is not None and str(spec.entry_point).startswith("gymnasium.envs.box2d")
