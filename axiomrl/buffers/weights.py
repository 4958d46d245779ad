"""Versions of the policy's weights in shared memory: one writer, any number of readers, and no lock."""

import numpy as np

from axiomrl.buffers.shared import SharedBlock

_BEING_WRITTEN = -1


class Weights:
    """A ring of the last `kept` versions. Each is stamped, and a reader checks the stamp after it copies."""

    def __init__(self, size: int, kept: int) -> None:
        self.size, self.kept = size, kept
        self._block = SharedBlock(
            {"latest": ((1,), "int64"), "stamps": ((kept,), "int64"), "values": ((kept, size), "float32")}
        )
        self._block["stamps"][:] = _BEING_WRITTEN

    @property
    def latest(self) -> int:
        return self._block["latest"].item()

    def publish(self, version: int, values: np.ndarray) -> None:
        place = version % self.kept
        self._block["stamps"][place] = _BEING_WRITTEN
        self._block["values"][place] = values
        self._block["stamps"][place] = version
        self._block["latest"][0] = version

    def read(self, version: int, out: np.ndarray, start: int = 0) -> int:
        """Copies a span of that version, or of the latest if it is overwritten. Returns which."""
        while True:
            place = version % self.kept
            out[:] = self._block["values"][place, start : start + len(out)]
            if self._block["stamps"][place] == version:
                return version
            version = self.latest
