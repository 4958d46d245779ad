"""Finds the values that no network may see."""

import math

import numpy as np

from axiomrl.envs.layout import Arrays, Layout


class BadValueError(ValueError):
    """An env returned NaN, infinity, or a discrete value outside its space."""


class ValueCheck:
    def __init__(self, layout: Layout) -> None:
        self._float_fields = [part.field for part in layout.observations if part.dtype == "float32"]
        self._choice_ranges = [
            (part.field, np.array(part.starts), np.add(part.starts, part.sizes))
            for part in layout.observations
            if part.sizes
        ]

    def __call__(self, rows: Arrays, reward: list[float] | np.ndarray) -> dict[int, Exception]:
        """Each column with a bad value. A sum is the cheapest thing that NaN or infinity spoils."""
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
