"""A tensor that keeps the newest of all that was appended to it. An item keeps its number for good."""

import numpy as np
import torch
from torch import Tensor


class Ring:
    """Item `n` lies at the place `n % capacity`. A `Span` says which numbers the ring holds.

    Neither ever waits for the device. What a write leaves out lands in a spare place at the end, which
    keeps the write's shapes fixed.
    """

    def __init__(self, capacity: int, shape: tuple[int, ...], dtype: str, device: torch.device) -> None:
        self.capacity = capacity
        size = (capacity + 1, *shape)
        if device.type == "cpu":  # NumPy's zeros take no memory until they are written
            self.items = torch.from_numpy(np.zeros(size, dtype))
        else:
            self.items = torch.zeros(size, dtype=getattr(torch, dtype), device=device)

    def __getitem__(self, places: Tensor) -> Tensor:
        return self.items.index_select(0, places.flatten()).view(*places.shape, *self.items.shape[1:])

    def numbered(self, numbers: Tensor) -> Tensor:
        """The items that have those numbers."""
        return self[numbers % self.capacity]

    def write(self, places: Tensor, values: Tensor) -> None:
        """Puts values [*places.shape, ...] at the places that `Span.places` gave."""
        values = values.reshape(-1, *self.items.shape[1:]).to(self.items.dtype)
        self.items.index_copy_(0, places.flatten(), values)


class Span:
    """Which numbers some rings of one capacity hold: those from `oldest` up to `count`."""

    def __init__(self, capacity: int, device: torch.device) -> None:
        self.capacity = capacity
        self.bounds = torch.zeros(2, dtype=torch.int64, device=device)
        self.oldest, self.count = self.bounds

    def extend(self, sizes: Tensor) -> Tensor:
        """Makes room for runs of these sizes, one after another. Returns the last number of each."""
        last = sizes.flatten().cumsum(0) + (self.count - 1)
        self.count.copy_(last[-1] + 1)
        self.oldest.clamp_(min=self.count - self.capacity)
        return last.view(sizes.shape)

    def places(self, numbers: Tensor, written: Tensor | bool = True) -> Tensor:
        """Where those items lie. The spare place stands for those that are gone, or are not `written`."""
        return torch.where((numbers >= self.oldest) & written, numbers % self.capacity, self.capacity)
