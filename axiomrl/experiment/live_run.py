"""A run as its callbacks see and steer it."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

from axiomrl.config.settings import Config
from axiomrl.config.steerable import checked_value
from axiomrl.errors import SettingsError
from axiomrl.learner.pbt_ranges import ranges_of
from axiomrl.shared.commands import CommandBox, Commands
from axiomrl.storage.steering import Steered

POLL_SECONDS = 0.002
# What stops, sweeps and tables go by.
RESERVED = {"steps", "frames", "seconds", "episodes", "episode_return", "episode_length", "gradient_steps"}
RESERVED |= {"steps_per_second", "frames_per_second", "run", "label", "env", "seed"}
NOT_GIVEN: Any = object()


class LiveRun:
    """A run's `dir`, its resolved `config` and its `steps` so far. In `on_end`, `status` is the summary's.

    `state` is a dict for the callbacks' own use. A resumed run has it back as it was at its checkpoint, and
    so too what `set` and `set_env_attr` have set.
    """

    def __init__(self, folder: Path, config: Config, steps: int, box: CommandBox, steered: Steered) -> None:
        self.dir, self.config, self.steps, self.stopping = folder, config, steps, False
        self.status, self.state = "running", steered.state
        self._box, self._logged = box, dict[str, float | None]()
        self._prompt_envs: Callable[[], bool] = bool
        self._answer: tuple[int, tuple[int, dict[str, Any]]] = 0, (0, {})  # as the box last gave it
        self._answered_after = 0  # the number of the newest attribute as that was asked for
        attributes = {name: (1, value) for name, value in steered.env_attributes.items()}
        self._commands = Commands()
        self._order(attributes=attributes, settings=steered.settings)

    def stop(self) -> None:
        """Has the run save and finish."""
        self.stopping = True

    def log(self, /, **metrics: Any) -> None:
        """Adds numbers to the metrics: to this line in `on_report`, and otherwise to the next."""
        for name, given in metrics.items():
            value = given.item() if getattr(given, "shape", None) in ((), (1,)) else given
            if name in RESERVED or not isinstance(value, Real):
                raise ValueError(
                    f"cannot log {name}={given!r}: it must be a number, under a name that no metric has"
                )
            self._logged[name] = float(value) if math.isfinite(value) else None

    def set(self, /, **settings: float) -> None:
        """Changes continuous learning settings from the next update on, in place of any schedule."""
        values = {name: checked_value(self.config.algo, name, value) for name, value in settings.items()}
        for varied in ranges_of(self.config) if self.config.population > 1 else ():
            if varied.name in values:
                raise SettingsError(f"{varied.name} cannot be set, since each member has a value of its own")
        self._order(settings=self._commands.settings | values)

    def set_env_attr(self, name: str, value: Any) -> None:
        """Sets it on every training env before that env's next rollout, and on any that is rebuilt."""
        self._order(attributes=self._commands.attributes | {name: (self._commands.newest + 1, value)})

    def get_env_attr(self, name: str, default: Any = NOT_GIVEN) -> Any:
        """Reads it from the first training env, which may take until that env's next rollout.

        Where no env can answer, as in `on_start`, it is the value last set or read, or else `default`.
        """
        self._order(asked=tuple({*self._commands.asked, name}), question=self._commands.question + 1)
        deadline, can_answer = time.monotonic() + self.config.step_timeout, True
        while can_answer and self._answer[1][0] < self._commands.question:
            can_answer = self._prompt_envs() and time.monotonic() < deadline
            time.sleep(POLL_SECONDS * can_answer)
            self._answer = self._box.answers.news(self._answer[0]) or self._answer
        question, values = self._answer[1]
        if question == self._commands.question:
            self._answered_after = self._commands.newest
        number, last_set = self._commands.attributes.get(name, (0, None))
        unknown = AttributeError(f"no env is there to read {name!r} from; give get_env_attr a default")
        value = (
            last_set if number > self._answered_after else values.get(name, last_set if number else unknown)
        )
        if isinstance(value, AttributeError) and default is NOT_GIVEN:
            raise value
        return default if isinstance(value, AttributeError) else value

    def _order(self, **changes: Any) -> None:
        self._box.put(commands := replace(self._commands, **changes))
        self._commands = commands

    def _take_logged(self) -> dict[str, float | None]:
        logged, self._logged = self._logged, {}
        return logged

    def _steered(self) -> Steered:
        attributes = sorted(self._commands.attributes.items(), key=lambda pair: pair[1][0])
        return Steered({name: value for name, (_, value) in attributes}, self._commands.settings, self.state)
