"""Keeps the digits of float64 and of large integers, in a pipeline that is float32 from end to end.

Such a part of an observation is stored as its nearest float32 and one or two remainders: further float32
arrays, which add up to what the rounding dropped. One gives 14 digits, and two hold any int64 exactly.
"""

from collections.abc import Sequence

import numpy as np

LOW_BITS = 2**32  # float64 holds an int64's high half exactly, and its low half, but not the whole


def write_remainders(values: np.ndarray, rounded: np.ndarray, remainders: Sequence[np.ndarray]) -> None:
    """Fills `remainders` with what `rounded`, the float32 of `values`, lacks."""
    if len(remainders) == 1:
        np.subtract(values, rounded, out=remainders[0], casting="unsafe")
        return
    low = values % LOW_BITS if values.dtype.itemsize == 8 else 0
    left = (values - low).astype(np.float64) - rounded + low
    for remainder in remainders:
        remainder[...] = left
        left = left - remainder


def restored(rounded: np.ndarray, remainders: Sequence[np.ndarray], dtype: str) -> np.ndarray:
    left = np.sum(remainders, 0, np.float64)
    if np.dtype(dtype).kind == "f":
        return rounded + left
    # In halves, since the largest int64 rounds up to a float32 that is no int64.
    half = (rounded / 2).astype(dtype)
    return half + (rounded - 2.0 * half + left).astype(np.int64).astype(dtype) + half
