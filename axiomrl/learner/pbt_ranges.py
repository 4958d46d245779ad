"""The ranges within which a population's members vary their settings."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from axiomrl.config.files import spelled_keys
from axiomrl.config.schedules import Schedule
from axiomrl.config.settings import Config, having
from axiomrl.config.traits import Trait
from axiomrl.errors import SettingsError, nearest

HORIZONS = having(Trait.HORIZON)  # for which 1 - x is what counts
DEFAULT_SPREAD = 5  # times, each way
PERTURBATION = 0.15  # of a range


@dataclass(frozen=True)
class Range:
    """The values that one setting may take. Its scale is logarithmic, unless it reaches 0."""

    name: str
    low: float
    high: float
    is_whole: bool = False

    def draw(self, rng: np.random.Generator) -> float:
        """Draws a member's first value."""
        return self._value(rng.random())

    def perturb(self, value: float, rng: np.random.Generator) -> float:
        """Moves a value up or down within the range."""
        low, high, now = map(self._scaled, (self.low, self.high, min(max(value, self.low), self.high)))
        share = (now - low) / ((high - low) or 1) + rng.choice([-PERTURBATION, PERTURBATION])
        return self._value(1 - abs(1 - abs(share)))  # reflected at the ends

    def _value(self, share: float) -> float:
        low, high = self._scaled(self.low), self._scaled(self.high)
        value = low + float(share) * (high - low)
        if self._is_logarithmic:
            value = 1 - math.exp(value) if self.name in HORIZONS else math.exp(value)
        value = min(max(value, self.low), self.high)
        return round(value) if self.is_whole else value

    def _scaled(self, value: float) -> float:
        if not self._is_logarithmic:
            return value
        return math.log(1 - value if self.name in HORIZONS else value)

    @property
    def _is_logarithmic(self) -> bool:
        return self.high < 1 if self.name in HORIZONS else self.low > 0


def ranges_of(config: Config) -> list[Range]:
    """The ranges that were given, or else ranges around lr and entropy_weight."""
    around = {name: getattr(config, name) for name in ("lr", "entropy_weight")}
    usual = {
        name: [value / DEFAULT_SPREAD, value * DEFAULT_SPREAD]
        for name, value in around.items()
        if value and name not in config.schedules
    }
    if not (config.population_ranges or usual):
        raise SettingsError("a population needs something to vary; give --population-ranges")
    for name in config.schedules.keys() & spelled_keys(config.population_ranges).keys():
        raise SettingsError(f"population_ranges: {name} has a schedule, so members cannot vary it")
    try:
        return [
            _range(config.algo, *pair) for pair in spelled_keys(config.population_ranges or usual).items()
        ]
    except (SettingsError, ValueError) as error:
        raise SettingsError(f"population_ranges: {error}") from None


def _range(algo: str, name: str, ends: Any) -> Range:
    known = having(Trait.TUNABLE, algo=algo)
    if name not in known:
        raise ValueError(f"{name!r} is not one of {', '.join(known)}{nearest(name, known)}")
    if not (isinstance(ends, list) and len(ends) == 2):
        raise ValueError(f"{name} must be [lowest, highest], not {ends!r}")
    low, high = sorted(getattr(Config(algo=algo, **{name: end}), name) for end in ends)
    if isinstance(low, Schedule) or isinstance(high, Schedule):
        raise ValueError(f"the ends of {name} must be numbers, not {ends!r}")
    return Range(name, low, high, isinstance(low, int))
