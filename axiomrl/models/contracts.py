"""What the checks of a user's core and of a user's head have in common."""

import inspect
from collections.abc import Iterator
from traceback import extract_tb
from typing import Any

import torch
from torch import Tensor

TOLERANCE = 1e-3  # for two ways to round the same sums


def failure_in(method: Any, error: Exception) -> str:
    """The error, after the last line of that method's file that it passed through."""
    file = getattr(getattr(inspect.unwrap(method), "__code__", None), "co_filename", None)
    lines = [frame.lineno for frame in extract_tb(error.__traceback__) if frame.filename == file]
    return "".join(f"{file}, line {line}: " for line in lines[-1:]) + f"{type(error).__name__}: {error}"


def misfit(what: str, value: Any, axes: str, shape: tuple[int, ...]) -> Iterator[str]:
    """The complaint about a value that is no float32 tensor of that shape, if there is one."""
    if not (isinstance(value, Tensor) and value.shape == shape and value.dtype == torch.float32):
        yield f"{what} must be a float32 tensor [{axes}], here {list(shape)}, and not {described(value)}"


def described(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"a {str(value.dtype).removeprefix('torch.')} tensor {list(value.shape)}"
    return f"a {type(value).__name__}" + (f" of {len(value)}" if isinstance(value, tuple | list) else "")


def agree(one: Tensor, other: Tensor) -> bool:
    return one.allclose(other, TOLERANCE, TOLERANCE)
