"""An array that keeps the newest of all that was appended to it. An item keeps its number for good."""

import numpy as np


class Ring:
    def __init__(self, capacity: int, shape: tuple[int, ...], dtype: str) -> None:
        self.items, self.count = np.zeros((capacity, *shape), dtype), 0
        self._first = 0

    @property
    def oldest(self) -> int:
        return max(self._first, self.count - len(self.items))

    def begin_at(self, number: int) -> None:
        """Forgets all that it holds."""
        self._first = self.count = number

    def append(self, values: np.ndarray) -> None:
        numbers = np.arange(self.count, self.count + len(values))
        self[numbers[-len(self.items) :]] = values[-len(self.items) :]
        self.count += len(values)

    def __getitem__(self, numbers: np.ndarray | int) -> np.ndarray:
        return self.items.take(numbers % len(self.items), 0)

    def __setitem__(self, numbers: np.ndarray | int, values: np.ndarray | float) -> None:
        self.items[numbers % len(self.items)] = values
