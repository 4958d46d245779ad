"""Gymnasium-Robotics, which is installed by hand: its version 1.4 needs a MuJoCo as old as 3.3."""

from axiomrl.envs.making.families import EnvFamily


class Robotics(EnvFamily):
    """`--env gymnasium_robotics:FetchReach-v4`."""

    preset = "robotics"

    def matches(self) -> bool:
        return self.module == "gymnasium_robotics" and "-v" in self.name
