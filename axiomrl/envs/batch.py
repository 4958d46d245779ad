"""The one interface through which envs are stepped: a batch of columns, a row at a time.

An episode's final observation gets a row of its own, marked `final`. That row's action is ignored, and the
column's next row starts a new episode, unless it too is marked `final`: then the column is idle.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from axiomrl.envs.layout import Arrays, Layout

# Where a batch notes which of its envs is running, so that a hang or a crash can be put down to one.
NO_ENV, ALL_ENVS = -1, -2


class Episode(NamedTuple):
    episode_return: float
    length: int
    info: dict[str, float]
    env: int


class EnvFault(NamedTuple):
    """Envs that raised or gave NaN. They have been rebuilt, and their episodes cut off."""

    envs: range
    step: int
    error: Exception


class NotFiniteError(ValueError):
    """An env returned NaN or infinity."""


@dataclass
class Outcome:
    """What a step gave beside its observations, by column."""

    reward: np.ndarray
    final: np.ndarray
    terminated: np.ndarray
    episodes: list[Episode] = field(default_factory=list)
    faults: list[EnvFault] = field(default_factory=list)
    broken: list[int] = field(default_factory=list)  # columns whose previous row must become a final one


class EnvBatch(ABC):
    """`envs` are this batch's numbers among all of the run's envs."""

    columns_per_env = 1

    def __init__(self, layout: Layout, envs: range, running: memoryview | None = None) -> None:
        self.layout, self.envs = layout, envs
        self.running: Any = [NO_ENV] if running is None else running
        self.steps = 0
        self._float_fields = [part.field for part in layout.observations if part.dtype == "float32"]

    @abstractmethod
    def reset(self, rows: Arrays) -> np.ndarray:
        """Builds the envs and writes their first observations. Returns which columns are idle."""

    @abstractmethod
    def step(self, actions: np.ndarray, rows: Arrays) -> Outcome:
        """Applies a row of actions and writes the next row of observations."""

    @abstractmethod
    def close(self) -> None: ...

    def not_finite(
        self, rows: Arrays, reward: np.ndarray | None = None
    ) -> Iterator[tuple[int, NotFiniteError]]:
        """Each column that holds NaN or infinity."""
        arrays = [(name, rows[name]) for name in self._float_fields]
        if reward is not None:
            arrays.append(("the reward", reward))
        found: set[int] = set()
        for name, array in arrays:
            if math.isfinite(np.vdot(array, array)):  # the cheapest call that any NaN or infinity spoils
                continue
            for column in sorted(set(np.nonzero(~np.isfinite(array))[0].tolist()) - found):
                found.add(column)
                value = "NaN" if np.isnan(array[column]).any() else "infinity"
                yield column, NotFiniteError(f"{value} in {name}")


def numbers_in(info: Mapping[str, Any], prefix: str = "") -> dict[str, float]:
    """The finite numbers in one env's info, with nested keys joined by slashes."""
    numbers: dict[str, float] = {}
    for key, value in info.items():
        if isinstance(value, Mapping):
            numbers |= numbers_in(value, f"{prefix}{key}/")
        elif isinstance(value, Real | np.bool_) and abs(float(value)) < np.inf:
            numbers[f"{prefix}{key}"] = float(value)
    return numbers
