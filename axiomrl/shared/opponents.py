"""The pool of frozen past versions in shared memory. They are numbered from 1, and the oldest gives way."""

import numpy as np

from axiomrl.linux import memory_fence
from axiomrl.shared.memory import SharedBlock
from axiomrl.shared.weights import Weights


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
