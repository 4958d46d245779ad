"""Versions of the policy's weights in shared memory: one writer, any number of readers, and no lock."""

import numpy as np

from axiomrl.linux import memory_fence
from axiomrl.shared.memory import SharedBlock

_BEING_WRITTEN = -1


class Weights:
    """A ring of the last `kept` versions. Each has a stamp, which a reader checks around its copy."""

    def __init__(self, size: int, kept: int) -> None:
        self.size, self.kept = size, kept
        self._block = SharedBlock(
            {"latest": ((1,), "int64"), "stamps": ((kept,), "int64"), "values": ((kept, size), "float32")}
        )
        self._block["stamps"][:] = _BEING_WRITTEN

    @property
    def latest(self) -> int:
        """The newest version that was published."""
        return self._block["latest"].item()

    def publish(self, version: int, values: np.ndarray) -> None:
        """Writes that version over the oldest. No reader takes one that is half written."""
        place = version % self.kept
        self._block["stamps"][place] = _BEING_WRITTEN
        memory_fence()
        self._block["values"][place] = values
        memory_fence()
        self._block["stamps"][place] = version
        memory_fence()
        self._block["latest"][0] = version

    def read(self, version: int, out: np.ndarray, start: int = 0) -> int:
        """Copies a span of that version, or of the latest if it is overwritten. Returns which."""
        while True:
            place = version % self.kept
            if self._block["stamps"][place] == version:
                memory_fence()
                out[:] = self._block["values"][place, start : start + len(out)]
                memory_fence()
                if self._block["stamps"][place] == version:
                    return version
            version = self.latest
