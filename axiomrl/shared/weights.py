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


class Opponents:
    """The weights of self-play's frozen versions, and the chance of meeting each."""

    def __init__(self, size: int, kept: int) -> None:
        self.weights = Weights(size, kept)
        self._block = SharedBlock({"numbers": ((kept,), "int64"), "chances": ((kept,), "float64")})

    def set_chances(self, chances: dict[int, float]) -> None:
        """That an episode is played against each. Their weights must have been published."""
        for number, chance in chances.items():
            place = number % self.weights.kept
            memory_fence()
            self._block["numbers"][place] = number
            memory_fence()
            self._block["chances"][place] = chance

    def draw(self, rng: np.random.Generator) -> int:
        """0 for the learner's current self."""
        place = self._block["chances"].cumsum().searchsorted(rng.random(), "right")
        memory_fence()
        return int(self._block["numbers"][place]) if place < self.weights.kept else 0
