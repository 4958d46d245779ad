"""Reads the numbers in the info of one env, or of a vector env."""

import math
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from functools import lru_cache
from numbers import Real
from typing import Any

import numpy as np

from axiomrl.envs.spaces.observations import MASK_KEY
from axiomrl.errors import EnvError, nearest

NOT_LOGGED = ("final_info", "final_obs", "final_observation", MASK_KEY)


INFO_FIELD = "info/"  # begins the name of a field that holds a number of each step's info


def info_field(key: str) -> str:
    return INFO_FIELD + key


def missing_number(key: str, known: Iterable[str]) -> EnvError:
    """For a key of --info-fields or --cost-key. `known` are the keys of the numbers that a step did give."""
    others = [name for name in known if name != key]
    hint = nearest(key, others) or (f"; it has {', '.join(others)}." if others else ".")
    return EnvError(
        f"a step's info has no finite number under {key!r}{hint} A key of --cost-key or --info-fields must "
        "be in every step's, so give 0 where there is nothing to count."
    )


def numbers_in(info: Mapping[str, Any], prefix: str = "") -> dict[str, float]:
    """The finite numbers in one env's info, with nested keys joined by slashes."""
    numbers: dict[str, float] = {}
    for key, value in info.items():
        if isinstance(value, Mapping):
            numbers |= numbers_in(value, f"{prefix}{key}/")
        elif math.isfinite(number := _as_number(value)):
            numbers[f"{prefix}{key}"] = number
    return numbers


def batched_numbers(info: Any, prefix: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Yields each scalar and each list of numbers in a vector env's info, as the env gave it.

    With its name and values come the flags of the envs that gave it, or None if all did.
    """
    for key, values in info.items() if isinstance(info, Mapping) else ():
        if key in NOT_LOGGED or str(key).startswith("_"):
            continue
        if isinstance(values, Mapping):
            yield from batched_numbers(values, f"{prefix}{key}/")
            continue
        if isinstance(values, np.ndarray) and values.dtype == object:  # as Gymnasium batches NumPy's bools
            values = np.array([_as_number(value) for value in values.flat])
        if _is_numeric(values):
            yield f"{prefix}{key}", values, info.get(f"_{key}")


def last_info_in(info: Mapping[str, Any]) -> Mapping[str, Any]:
    """The info of the episodes that a vector env's step has ended. A same-step env sets that apart."""
    return info["final_info"] if isinstance(info.get("final_info"), Mapping) else info


def summed_terms(numbers: dict[str, Any], patterns: tuple[str, ...]) -> dict[str, Any]:
    """The numbers that --sum-info names, under the names that their sums are logged by."""
    return {f"{key}/sum": value for key, value in numbers.items() if _is_summed(key, patterns)}


@lru_cache(4096)
def _is_summed(key: str, patterns: tuple[str, ...]) -> bool:
    """A pattern also takes the keys that are nested below it."""
    return any(key == name or fnmatchcase(key, name) or key.startswith(f"{name}/") for name in patterns)


def _as_number(value: Any) -> float:
    """NaN if the value is no number."""
    number = value.item() if getattr(value, "shape", None) in ((), (1,)) else value
    return float(number) if isinstance(number, Real) else math.nan


def _is_numeric(values: Any) -> bool:
    if not hasattr(values, "dtype"):
        return isinstance(values, Real)
    is_real = not values.is_complex() if hasattr(values, "detach") else values.dtype.kind in "biuf"
    return is_real and math.prod(values.shape[1:]) == 1
