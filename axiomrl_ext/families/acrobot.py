"""Gymnasium's Acrobot, which needs no extra, but has a preset of its own."""

from axiomrl.envs.making.families import EnvFamily


class Acrobot(EnvFamily):
    """`--env Acrobot-v1`."""

    preset = "acrobot"

    def matches(self) -> bool:
        return not self.module and self.name.startswith("Acrobot-")
