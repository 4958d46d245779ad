"""The one interface through which envs are stepped: a batch of columns, a row at a time.

An episode's final observation gets a row of its own, marked `final`. That row's action is ignored, and the
column's next row starts a new episode, unless it too is marked `final`: then the column is idle.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from axiomrl.envs.attributes import set_attributes
from axiomrl.envs.layout import Arrays, Layout

# Where a batch notes which of its envs is running, so that a hang or a crash can be put down to one.
NO_ENV, ALL_ENVS = -1, -2


class Episode(NamedTuple):
    episode_return: float
    length: int
    info: dict[str, float]
    env: int


class EnvFault(NamedTuple):
    """Envs that raised or gave a bad value. They have been rebuilt, and their episodes cut off."""

    envs: range
    step: int
    error: Exception


class BadValueError(ValueError):
    """An env returned NaN, infinity, or a discrete value outside its space."""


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

    def __init__(self, layout: Layout, envs: range, running: memoryview | None = None) -> None:
        self.layout, self.envs = layout, envs
        self.running: Any = [NO_ENV] if running is None else running
        self.steps = 0
        self.instances: list[Any] = []  # single envs, or one vector env
        self._attributes: dict[str, Any] = {}
        self._float_fields = [part.field for part in layout.observations if part.dtype == "float32"]
        self._choice_ranges = [
            (part.field, np.array(part.starts), np.add(part.starts, part.sizes))
            for part in layout.observations
            if part.sizes
        ]

    @abstractmethod
    def reset(self, rows: Arrays) -> Columns:
        """Builds the envs and writes their first observations. Returns the columns that are idle."""

    @abstractmethod
    def step(self, actions: np.ndarray, rows: Arrays) -> Outcome:
        """Applies a row of actions and writes the next row of observations."""

    def close(self) -> None:
        for env in self.instances:
            close_quietly(env)

    def set_attributes(self, attributes: dict[str, Any]) -> None:
        """On every env, and on any that is built later."""
        self._attributes |= attributes
        for env in self.instances:
            set_attributes(env, attributes)

    def _prepared(self, env: Any) -> Any:
        set_attributes(env, self._attributes)
        return env

    def bad_values(self, rows: Arrays, reward: list[float] | np.ndarray) -> dict[int, Exception]:
        """Each column that no network may see. A sum is the cheapest thing that NaN or infinity spoils."""
        found: dict[int, Exception] = {}
        if not math.isfinite(sum(reward) if isinstance(reward, list) else reward.sum()):
            found |= _spoiled_columns("the reward", np.asarray(reward))
        for name in self._float_fields:
            if not math.isfinite(np.vdot(rows[name], rows[name])):
                found |= _spoiled_columns(name, rows[name])
        for name, first, beyond in self._choice_ranges:
            values = rows[name].reshape(-1, len(first))
            for column, element in zip(*np.nonzero((values < first) | (values >= beyond)), strict=True):
                found[int(column)] = BadValueError(
                    f"{values[column, element]}, which is outside its space, in {name}"
                )
        return found


def _spoiled_columns(name: str, array: np.ndarray) -> dict[int, Exception]:
    return {
        column: BadValueError(f"{'NaN' if np.isnan(array[column]).any() else 'infinity'} in {name}")
        for column in np.nonzero(~np.isfinite(array))[0].tolist()
    }


def close_quietly(env: Any) -> None:
    """It may be closed because it is broken, and others must still be closed after it."""
    with suppress(Exception):
        env.close()


def numbers_in(info: Mapping[str, Any], prefix: str = "") -> dict[str, float]:
    """The finite numbers in one env's info, with nested keys joined by slashes."""
    numbers: dict[str, float] = {}
    for key, value in info.items():
        if isinstance(value, Mapping):
            numbers |= numbers_in(value, f"{prefix}{key}/")
        elif isinstance(value, Real | np.bool_) and abs(float(value)) < np.inf:
            numbers[f"{prefix}{key}"] = float(value)
    return numbers
