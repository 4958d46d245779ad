"""The envs of PettingZoo and of mpe2. Any other env with their API needs nothing from here."""

from typing import Any

from axiomrl.envs.making.families import CallableFamily, EnvFamily

PRESETS = {
    "mpe2": "mpe",
    "tictactoe": "tictactoe",
    "connect_four": "connect-four",
    "knights_archers": "zombies",
}


class PettingZoo(CallableFamily):
    """`--env module:function`, for a module of PettingZoo or of mpe2."""

    extra, modules = "pettingzoo", ("pettingzoo", "mpe2")

    def __init__(self, env: str, kwargs: dict[str, Any]) -> None:
        super().__init__(env, kwargs)
        self.preset = next((preset for word, preset in PRESETS.items() if word in self.module), "pettingzoo")

    def matches(self) -> bool:
        return self.module.partition(".")[0] in self.modules and super().matches()

    def draw(self) -> None:
        EnvFamily.draw(self)  # their functions take **kwargs
