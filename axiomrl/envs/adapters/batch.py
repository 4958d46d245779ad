"""The one interface through which envs are stepped: a batch of columns, a row at a time.

An episode's final observation gets a row of its own, marked `final`. That row's action is ignored, and the
column's next row starts a new episode, unless it too is marked `final`: then the column is idle.
"""

from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from axiomrl.envs.making.attributes import forget_instance, set_attributes
from axiomrl.envs.making.retry import RetryPolicy
from axiomrl.envs.spaces.layout import Arrays, BadValueError, Layout
from axiomrl.errors import EnvError

# Where a batch notes which of its envs is running, so that a hang or a crash can be put down to one.
NO_ENV, ALL_ENVS = -1, -2
STARTING, WAITING = -3, -4  # a simulator that has yet to make its first step; a pause for an env that is down
LONGEST_EPISODE = 200_000  # steps that an evaluation waits for one to end


class Episode(NamedTuple):
    """One that has ended. `info` has the numbers of its last info, and `env` is its env's number."""

    episode_return: float  # with many agents, the mean of those that no opponent played
    length: int
    info: dict[str, float]
    env: int
    by_role: dict[int, float] | None = None  # that mean, for each role
    opponent: int = 0
    score: float = 0.5  # against that opponent: 1 for a win, 0 for a loss


class EnvFault(NamedTuple):
    """Envs that raised or gave a bad value. They have been rebuilt, and their episodes cut off."""

    envs: range
    step: int
    error: Exception


Columns = list[int] | np.ndarray


class Outcome(NamedTuple):
    """What a step gave beside its observations."""

    reward: list[float] | np.ndarray  # of every column
    final: Columns
    terminated: Columns
    episodes: list[Episode]
    faults: list[EnvFault]
    broken: Columns  # whose previous row must become a final one


class EnvBatch(ABC):
    """`envs` are this batch's numbers among all of the run's envs."""

    columns_per_env = 1
    summed: tuple[str, ...] = ()  # patterns of the info's keys to add up over each episode

    def __init__(self, layout: Layout, envs: range, running: memoryview | None = None) -> None:
        self.layout, self.envs = layout, envs
        self.patience = RetryPolicy()
        self.running: Any = [NO_ENV] if running is None else running
        self.steps = 0
        self.instances: list[Any] = []  # single envs, or one vector env
        self._attributes: dict[str, Any] = {}
        # Where agents take turns or leave, a step gives only some columns a new row.
        self.observed = np.ones(len(envs) * self.columns_per_env, bool)
        self.opponents = np.zeros(len(self.observed), np.int64)  # who plays each, if not the learner

    @abstractmethod
    def reset(self, rows: Arrays) -> Columns:
        """Builds the envs and writes their first observations. Returns the columns that are idle."""

    @abstractmethod
    def step(self, actions: np.ndarray, rows: Arrays) -> Outcome:
        """Applies a row of actions and writes the next row of observations."""

    def close(self) -> None:
        """Closes every env, whatever any of them raises."""
        for env in self.instances:
            close_quietly(env)

    def set_attributes(self, attributes: dict[str, Any]) -> None:
        """On every env, and on any that is built later."""
        self._attributes |= attributes
        for env in self.instances:
            set_attributes(env, attributes)

    def _refuse_bad_start(self, errors: dict[int, Exception]) -> None:
        """Raises the first of these, by their envs' places: a rebuilt env would start no better."""
        for place, error in errors.items():
            error.add_note(f"It is the first observation of env {self.envs[place % len(self.envs)]}.")
            raise error

    def _before_rebuilding(self, errors: dict[int, Exception], ages: list[int]) -> bool:
        """Raises an error that no rebuild would mend. Returns whether these are news, and no mere outage.

        `errors` are by the envs' places, and `ages` are those envs' steps since they were built.
        """
        for place, error in errors.items():
            if isinstance(error, EnvError):
                raise EnvError(f"env {self.envs[place]}: {error}") from error
        first = next(iter(errors.values()))
        # An outage that begins within a step reaches the envs before it only in the next.
        is_down = self.patience.has_worked and min(ages) <= 1 and not isinstance(first, BadValueError)
        if is_down:
            self.patience.wait(first)
        return not is_down

    def _prepared(self, env: Any) -> Any:
        set_attributes(env, self._attributes)
        return env


def close_quietly(env: Any) -> None:
    """It may be closed because it is broken, and others must still be closed after it."""
    forget_instance(env)
    with suppress(Exception, SystemExit):
        env.close()
