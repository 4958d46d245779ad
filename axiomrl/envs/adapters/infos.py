"""Reads the numbers in an env's info, and adds up those that --sum-info names."""

import math
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from functools import lru_cache
from numbers import Real
from typing import Any

import numpy as np

from axiomrl.envs.spaces.layout import as_numpy


def numbers_in(info: Mapping[str, Any], prefix: str = "") -> dict[str, float]:
    """The finite numbers in one env's info, with nested keys joined by slashes."""
    numbers: dict[str, float] = {}
    for key, value in info.items():
        if isinstance(value, Mapping):
            numbers |= numbers_in(value, f"{prefix}{key}/")
            continue
        number = value.item() if getattr(value, "shape", None) in ((), (1,)) else value
        if isinstance(number, Real) and math.isfinite(number):
            numbers[f"{prefix}{key}"] = float(number)
    return numbers


def info_of(info: Mapping[str, Any], index: int) -> dict[str, Any]:
    """One env's share of a vector env's info. `_key` says which envs gave `key`."""
    own = {}
    for key, values in info.items():
        if str(key).startswith("_") or (f"_{key}" in info and not info[f"_{key}"][index]):
            continue
        if isinstance(values, Mapping):
            own[key] = info_of(values, index)
        elif getattr(values, "ndim", 0) == 1 and index < len(values):
            own[key] = as_numpy(values)[index]
    return own


@lru_cache(4096)
def is_summed(key: str, patterns: tuple[str, ...]) -> bool:
    """A pattern also takes the keys that are nested below it."""
    return any(key == each or fnmatchcase(key, each) or key.startswith(f"{each}/") for each in patterns)


def add_terms(totals: dict[str, float], info: Mapping[str, Any], patterns: tuple[str, ...]) -> None:
    """Adds one step of one env to `totals`, which has them under the names that they are logged by."""
    for key, number in numbers_in(info).items():
        if is_summed(key, patterns):
            totals[f"{key}/sum"] = totals.get(f"{key}/sum", 0) + number


def batched_terms(
    info: Mapping[str, Any], patterns: tuple[str, ...], prefix: str = ""
) -> Iterator[tuple[str, np.ndarray]]:
    """The same names and terms in a vector env's info, with 0 for the envs that gave none."""
    for key, values in info.items():
        if str(key).startswith(("_", "final_")):
            continue
        if isinstance(values, Mapping):
            yield from batched_terms(values, patterns, f"{prefix}{key}/")
        elif is_summed(f"{prefix}{key}", patterns):
            terms = np.asarray(as_numpy(values))
            if terms.dtype.kind in "biuf" and terms.shape[1:] in ((), (1,)):
                terms = np.nan_to_num(terms.ravel().astype(float), posinf=0, neginf=0)
                yield f"{prefix}{key}/sum", terms * info.get(f"_{key}", 1)
