"""Values that change over a run: 0.01..0, 0.2..0.2@0.5..0.1, or a function of the run's progress."""

import math
import sys
from collections.abc import Callable
from itertools import pairwise
from typing import Any, Self

import numpy as np
from pydantic import WrapValidator

from axiomrl.usercode.objects import PickledObject, path_of

SYNTAX = "a schedule is FIRST..LAST, with any values between, each of which may say when as VALUE@SHARE"
UNKNOWN = 0.5  # stands in for a function's first value, since reading settings must not run code


class Schedule(float):
    """Reads as its first value, and is stored as its `text`: the points, or a function's import path."""

    text: str
    points: tuple[tuple[float, float], ...]  # (share of the run, value); none for a function

    def __new__(cls, text: str) -> Self:
        points = () if ":" in text else _points_in(text)
        schedule = super().__new__(cls, points[0][1] if points else UNKNOWN)
        schedule.text = text
        schedule.points = points
        return schedule

    def __reduce__(self) -> tuple[Any, ...]:
        return Schedule, (self.text,)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Schedule) and self.text == other.text

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.text)

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return str(self.text)

    def between_points(self, progress: float) -> float:
        """Its value at that share of the run."""
        return float(np.interp(progress, [at for at, _ in self.points], [value for _, value in self.points]))


def _points_in(text: str) -> tuple[tuple[float, float], ...]:
    words = [word.partition("@") for word in text.split("..")]
    try:
        values = [float(value) for value, _, _ in words]
        given = {place: float(share) for place, (_, at, share) in enumerate(words) if at}
    except ValueError:
        raise ValueError(SYNTAX) from None
    if "..." in text:  # 1...5 could end at 5 or at .5
        raise ValueError(SYNTAX)
    places, known = zip(*sorted(({0: 0.0, len(words) - 1: 1.0} | given).items()), strict=True)
    shares = np.interp(range(len(words)), places, known).tolist()
    is_rising = all(0 <= early <= late <= 1 for early, late in pairwise(shares))
    if not (is_rising and all(map(math.isfinite, values))):
        raise ValueError("a schedule's values must be finite, and its shares must rise from 0 to 1")
    return tuple(zip(shares, values, strict=True))


def just_above_0(value: Any) -> Any:
    """The value to check in place of 0, which a schedule may reach even where a fixed value may not."""
    return sys.float_info.min if type(value) in (int, float) and value == 0 else value


def _number_or_schedule(value: Any, checked: Callable[[Any], Any]) -> Any:
    value = path_of(value) if callable(value) else value
    if isinstance(value, str) and (".." in value or ":" in value):
        value = Schedule(value if isinstance(value, PickledObject) else value.strip())
    if not isinstance(value, Schedule):
        return checked(value)
    for _, point in value.points:
        checked(just_above_0(point))
    return value


Scheduled = WrapValidator(_number_or_schedule)
