"""A small value in shared memory: one writer, any number of readers, and no lock."""

import pickle
from typing import Any

import cloudpickle
import numpy as np

from axiomrl.linux import memory_fence
from axiomrl.shared.memory import SharedBlock

CAPACITY = 1_000_000


class Mailbox:
    """Its stamp is odd while it is being written."""

    def __init__(self) -> None:
        self._block = SharedBlock({"stamp": ((1,), "int64"), "content": ((CAPACITY,), "uint8")})

    def put(self, value: Any) -> None:
        """Replaces its value. Raises ValueError if that is too large."""
        content = cloudpickle.dumps(value)
        if len(content) > CAPACITY:
            raise ValueError(f"that would take {len(content):,} bytes, and {CAPACITY:,} is the most")
        self._block["stamp"][0] += 1
        memory_fence()
        self._block["content"][: len(content)] = np.frombuffer(content, np.uint8)
        memory_fence()
        self._block["stamp"][0] += 1

    def news(self, seen: int) -> tuple[int, Any] | None:
        """The stamp and the value, if there is a whole one with another stamp than `seen`."""
        stamp = self._block["stamp"].item()
        if stamp == seen or stamp % 2:
            return None
        memory_fence()
        content = self._block["content"].tobytes()
        memory_fence()
        return (stamp, pickle.loads(content)) if self._block["stamp"].item() == stamp else None
