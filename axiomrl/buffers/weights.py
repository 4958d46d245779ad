"""Versions of the policy's weights in shared memory: one writer, any number of readers, and no lock."""

import numpy as np

from axiomrl.buffers.shared import SharedBlock

_BEING_WRITTEN = -1


class Weights:
    """A ring of the last `kept` versions. Each is stamped, and a reader checks the stamp after it copies."""

    def __init__(self, size: int, kept: int) -> None:
        self.size, self._kept = size, kept
        self._block = SharedBlock(
            {"latest": ((1,), "int64"), "stamps": ((kept,), "int64"), "values": ((kept, size), "float32")}
        )
        self._block["stamps"][:] = _BEING_WRITTEN

    @property
    def latest(self) -> int:
        return self._block["latest"].item()

    def publish(self, version: int, values: np.ndarray) -> None:
        place = version % self._kept
        self._block["stamps"][place] = _BEING_WRITTEN
        self._block["values"][place] = values
        self._block["stamps"][place] = version
        self._block["latest"][0] = version

    def read(self, version: int, out: np.ndarray) -> int:
        """Copies that version, or the latest if it has been overwritten. Returns the version copied."""
        while True:
            place = version % self._kept
            out[:] = self._block["values"][place]
            if self._block["stamps"][place] == version:
                return version
            version = self.latest
