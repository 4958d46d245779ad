"""Versions of the weights, or of any object, in shared memory: one writer, many readers, and no lock."""

import pickle
from typing import Any

import cloudpickle
import numpy as np

from axiomrl.linux import memory_fence
from axiomrl.shared.memory import SharedBlock

MAILBOX_BYTES = 1_000_000
_BEING_WRITTEN = -1


class Weights:
    """A ring of the last `kept` versions. Each has a stamp, which a reader checks around its copy."""

    def __init__(self, size: int, kept: int, dtype: str = "float32") -> None:
        self.size, self.kept = size, kept
        self._block = SharedBlock(
            {"latest": ((1,), "int64"), "stamps": ((kept,), "int64"), "values": ((kept, size), dtype)}
        )
        self._block["stamps"][:] = _BEING_WRITTEN

    @property
    def latest(self) -> int:
        return self._block["latest"].item()

    def publish(self, version: int, values: np.ndarray) -> None:
        """Writes that version over the oldest. No reader takes one that is half written."""
        place = version % self.kept
        self._block["stamps"][place] = _BEING_WRITTEN
        memory_fence()
        self._block["values"][place, : len(values)] = values
        memory_fence()
        self._block["stamps"][place] = version
        memory_fence()
        self._block["latest"][0] = version

    def read(self, version: int, out: np.ndarray, start: int = 0) -> int:
        """Copies a span of that version, or of the latest if it is overwritten. Returns the version."""
        while True:
            place = version % self.kept
            if self._block["stamps"][place] == version:
                memory_fence()
                out[:] = self._block["values"][place, start : start + len(out)]
                memory_fence()
                if self._block["stamps"][place] == version:
                    return version
            version = self.latest


class Mailbox:
    """Holds one object, as versions of its pickle."""

    def __init__(self, ring: Weights | None = None) -> None:
        self._ring = ring or Weights(MAILBOX_BYTES, kept=2, dtype="uint8")
        self._version = 0
        self._value: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Mailbox, (self._ring,)

    def put(self, value: Any) -> None:
        """Replaces the object. Raises ValueError if it is too large."""
        content = cloudpickle.dumps(value)
        if len(content) > MAILBOX_BYTES:
            raise ValueError(f"that would take {len(content):,} bytes, and {MAILBOX_BYTES:,} is the most")
        self._ring.publish(self._ring.latest + 1, np.frombuffer(content, np.uint8))

    def get(self) -> Any:
        """Returns the latest object, or None before the first. It is unpickled only when it has changed."""
        if self._ring.latest != self._version:
            content = np.empty(MAILBOX_BYTES, np.uint8)
            self._version = self._ring.read(self._ring.latest, content)
            self._value = pickle.loads(content.data)
        return self._value


class Opponents:
    """The weights of self-play's frozen versions, and the chance of meeting each."""

    def __init__(self, size: int, kept: int) -> None:
        self.weights = Weights(size, kept)
        self._block = SharedBlock({"numbers": ((kept,), "int64"), "chances": ((kept,), "float64")})

    def set_chances(self, chances: dict[int, float]) -> None:
        """Sets the chance that an episode is played against each opponent, whose weights are published."""
        for number, chance in chances.items():
            place = number % self.weights.kept
            memory_fence()
            self._block["numbers"][place] = number
            memory_fence()
            self._block["chances"][place] = chance

    def draw(self, rng: np.random.Generator) -> int:
        """Returns an opponent's number, or 0 for the learner's current self."""
        place = self._block["chances"].cumsum().searchsorted(rng.random(), "right")
        memory_fence()
        return int(self._block["numbers"][place]) if place < self.weights.kept else 0
