"""Gives the algorithms the values of their schedules, and those that callbacks have set."""

import torch

from axiomrl.config.settings import Config
from axiomrl.config.steerable import scheduled_values, steerable
from axiomrl.device.collectives import from_first_rank
from axiomrl.learner.trainer import Trainer
from axiomrl.shared.commands import CommandReader
from axiomrl.shared.counters import Counters


class Steering:
    """A value from a callback takes the place of that setting's schedule."""

    def __init__(self, config: Config, trainer: Trainer, reader: CommandReader, counters: Counters) -> None:
        self._config = config
        self._trainer = trainer
        self._reader = reader
        self._counters = counters
        self._has_schedules = bool(config.schedules)

    def __call__(self, progress: float) -> dict[str, float]:
        """Sets the values for the next update, and returns them as metrics. `progress` is from 0 to 1."""
        commands = self._reader.commands
        values = scheduled_values(self._config, progress) if self._has_schedules else {}
        values |= commands.settings
        if self._config.learners > 1:  # all take the first learner's values, or their weights would part
            names = list(steerable(self._config.algo))
            own = torch.tensor([values.get(name, torch.nan) for name in names], dtype=torch.float64)
            agreed = zip(names, from_first_rank(own), strict=True)
            values = {name: value.item() for name, value in agreed if not value.isnan()}
        for algorithm in self._trainer.algorithms:
            if values:
                algorithm.steer(values)
            algorithm.take_env_attributes(commands.attributes, self._counters.version)
        return {f"setting/{name}": value for name, value in values.items()} | {
            f"task/{name}/weight": weight for name, weight in commands.task_weights.items()
        }
