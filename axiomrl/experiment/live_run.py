"""A run as its callbacks see and steer it."""

import math
import time
from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from pathlib import Path
from typing import Any

from axiomrl.config.settings import Config
from axiomrl.config.steerable import checked_value
from axiomrl.config.tasks import task_weights
from axiomrl.errors import RunError, SettingsError
from axiomrl.learner.pbt_ranges import ranges_of
from axiomrl.shared.commands import CommandBox

POLL_SECONDS = 0.002
# What stops, sweeps and tables go by.
RESERVED = {"steps", "frames", "seconds", "episodes", "episode_return", "episode_length", "gradient_steps"}
RESERVED |= {"steps_per_second", "frames_per_second", "run", "label", "env", "seed"}
NOT_GIVEN: Any = object()


class LiveRun:
    """A run's `dir`, its resolved `config` and its `steps` so far. In `on_end`, `status` is the summary's.

    `state` is a dict for the callbacks' own use. A resumed run has it back as it was at its checkpoint, and
    so too what `set`, `set_env_attr` and `set_task_weights` have set.
    """

    def __init__(
        self, config: Config, box: CommandBox, logged: dict[str, Any], prompt_envs: Callable[[], bool]
    ) -> None:
        self.dir = Path()
        self.config = config
        self.steps = 0
        self.status = "running"
        self.state: dict[str, Any] = {}
        self.stopping = False
        self._box, self._logged, self._prompt_envs = box, logged, prompt_envs
        self._reserved = RESERVED | ({"eval_return"} if config.eval_every else set())
        self._set_here: set[str] = set()  # the env attributes that were set in this start
        self._answered_after = 0  # the number of the newest attribute as the latest answer was asked for

    def stop(self) -> None:
        """Has the run save and finish."""
        self.stopping = True

    def log(self, /, **metrics: Any) -> None:
        """Adds numbers to the metrics: to this line in `on_report`, and otherwise to the next."""
        for name, given in metrics.items():
            value = given.item() if getattr(given, "shape", None) in ((), (1,)) else given
            if not isinstance(value, Real):
                raise ValueError(f"cannot log {name}={given!r}: it must be a number")
            if name in self._reserved:
                raise _name_taken(name)
            self._logged[name] = float(value) if math.isfinite(value) else None

    def _reserve(self, names: Iterable[str]) -> None:
        """Takes the names of the run's own metrics. Raises ValueError if one has been logged already."""
        self._reserved.update(names)
        taken = sorted(self._reserved & self._logged.keys())
        for name in taken:
            del self._logged[name]
        if taken:
            raise _name_taken(taken[0])

    def set(self, /, **settings: float) -> None:
        """Changes continuous learning settings from the next update on, in place of any schedule."""
        values = {name: checked_value(self.config.algo, name, value) for name, value in settings.items()}
        for varied in ranges_of(self.config) if self.config.population > 1 else ():
            if varied.name in values:
                raise SettingsError(f"{varied.name} cannot be set, since each member has a value of its own")
        self._box.change(settings=self._box.commands.settings | values)

    @property
    def task_weights(self) -> dict[str, float]:
        """A copy of every task's weight."""
        return dict(self._box.commands.task_weights)

    def set_task_weights(self, weights: Mapping[str, float] | None = None, /, **named: float) -> None:
        """Changes those tasks' shares of the steps. Each env follows as its next episode begins."""
        changes = {**(weights or {}), **named}
        self._box.change(task_weights=task_weights(self.config, self.task_weights, changes))

    def set_env_attr(self, name: str, value: Any) -> None:
        """Sets it on every training env before that env's next rollout, and on any that is rebuilt."""
        commands = self._box.commands
        self._set_here.add(name)
        self._box.change(attributes=commands.attributes | {name: (commands.newest + 1, value)})

    def get_env_attr(self, name: str, default: Any = NOT_GIVEN) -> Any:
        """Reads it from the first training env, which may take until that env's next rollout.

        Where no env can answer, as in `on_start`, it is the value last set or read, or else `default`.
        """
        values = self._ask_envs(name)
        number, value = self._box.commands.attributes.get(name, (0, None))
        if name in values and number <= self._answered_after:
            value = values[name]
        elif not number:
            value = AttributeError(f"no env is there to read {name!r} from; give get_env_attr a default")
        if isinstance(value, AttributeError) and default is NOT_GIVEN:
            raise value
        return default if isinstance(value, AttributeError) else value

    def _missing_attribute(self) -> RunError | None:
        """The error for an attribute that this start has set, and that the envs turned out not to have."""
        missing = self._box.missing.get() or {}
        errors = (
            RunError(f"set_env_attr: {missing[name]}") for name in sorted(self._set_here & missing.keys())
        )
        return next(errors, None)

    def _ask_envs(self, name: str) -> dict[str, Any]:
        """Returns the first env's latest answer, after waiting for a fresh one if that can come."""
        commands = self._box.commands
        self._box.change(asked=tuple({*commands.asked, name}), question=commands.question + 1)
        deadline = time.monotonic() + self.config.step_timeout
        while True:
            can_answer = self._prompt_envs() and time.monotonic() < deadline
            time.sleep(POLL_SECONDS * can_answer)
            question, values = self._box.answers.get() or (0, {})
            if question > commands.question:
                self._answered_after = commands.newest
            if question > commands.question or not can_answer:
                return values


def _name_taken(name: str) -> ValueError:
    return ValueError(f"cannot log {name}: the run has a metric of that name, so choose another")
