"""Gymnasium envs that need only a preset, or an extra, of their own."""

from axiomrl.envs.making.families import EnvFamily, is_registered_from


class Acrobot(EnvFamily):
    """`--env Acrobot-v1`."""

    preset = "acrobot"

    def matches(self) -> bool:
        return not self.module and self.name.startswith("Acrobot-")


class Box2D(EnvFamily):
    preset, extra, modules = "box2d", "box2d", ("Box2D", "pygame")

    def matches(self) -> bool:
        return not self.module and is_registered_from(self.name, "gymnasium.envs.box2d")


class Robotics(EnvFamily):
    """`--env gymnasium_robotics:FetchReach-v4`. It is installed by hand: its 1.4 needs MuJoCo 3.3."""

    preset = "robotics"

    def matches(self) -> bool:
        return self.module == "gymnasium_robotics" and "-v" in self.name
