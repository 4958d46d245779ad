"""Named arrays in one block of memory, and the descriptors that carry it to other processes."""

import math
import mmap
import os
import weakref
from multiprocessing.reduction import DupFd
from typing import Any

import numpy as np

from axiomrl import linux
from axiomrl.envs.spaces.layout import Arrays, Fields

CACHE_LINE = 64


class Descriptor:
    """A file descriptor that closes with its last reference, and reaches a child as part of its arguments."""

    def __init__(self, number: int) -> None:
        os.set_inheritable(number, False)  # programs that an env starts must not hold it open
        self.number = number
        self.close = weakref.finalize(self, os.close, number)

    def fileno(self) -> int:
        return self.number

    def __reduce__(self) -> tuple[Any, ...]:
        return _inherit, (DupFd(self.number),)


def _inherit(handle: Any) -> Descriptor:
    return Descriptor(handle.detach())


def spans(fields: Fields) -> dict[str, slice]:
    """Where each array lies in a block of bytes."""
    found = {}
    start = 0
    for name, (shape, dtype) in fields.items():
        size = math.prod(shape) * np.dtype(dtype).itemsize
        found[name] = slice(start, start + size)
        start += -(-size // CACHE_LINE) * CACHE_LINE
    return found


def block_size(fields: Fields) -> int:
    return max(span.stop for span in spans(fields).values())


def carve(block: np.ndarray, fields: Fields) -> Arrays:
    """Views of a block of bytes, one per field."""
    where = spans(fields)
    return {name: block[where[name]].view(dtype).reshape(shape) for name, (shape, dtype) in fields.items()}


def stacked(fields: Fields, *leading: int) -> Fields:
    """The same fields with dimensions put before each shape."""
    return {name: ((*leading, *shape), dtype) for name, (shape, dtype) in fields.items()}


class SharedBlock:
    """Arrays that every process which receives this object sees. They start as zeros."""

    def __init__(self, fields: Fields, memory: Descriptor | None = None) -> None:
        size = block_size(fields)
        self._fields = fields
        self._memory = memory or Descriptor(linux.anonymous_memory(size))
        self.arrays = carve(np.frombuffer(mmap.mmap(self._memory.number, size), np.uint8), fields)

    def __getitem__(self, name: str) -> np.ndarray:
        return self.arrays[name]

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedBlock, (self._fields, self._memory)
