"""A tensor that keeps the newest of all that was appended to it. An item keeps its number for good.

Stacks of frames are stored as the numbers of their frames, with each frame once in a ring of its own.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from axiomrl.envs.spaces.layout import Layout

# Gives a value [B, ...] of the row that each trajectory goes on from. It is given the values of the rows
# that wait in the replay, [B, ...], and those of the batch, [T + 1, B, ...], where that row may be instead.
Before = Callable[[Tensor, Tensor], Tensor]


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


def stacked_fields(layout: Layout, depth: int) -> list[str]:
    """The observation's images that stack that many frames along their first axis."""
    return [part.field for part in layout.observations if part.kind == "image" and part.shape[0] == depth > 1]


def add_stacks(
    ring: Ring, span: Span, stacks: Tensor, kept: Tensor, new: Tensor, held: Tensor, before: Before
) -> Tensor:
    """Stores the frames of the `new` stacks [T + 1, B, depth, ...], and returns the numbers of all frames.

    A first row that is `kept` but not new is stored already. It is either an earlier row of this batch,
    or has the frames `held` [B, depth].
    """
    depth = stacks.shape[2]
    shifted = torch.zeros_like(new)
    shifted[1:] = (stacks[1:, :, :-1] == stacks[:-1, :, 1:]).flatten(2).all(2) & kept[:-1]
    newest = span.extend((torch.where(shifted, 1, depth) * new).t()).t()
    layers: list[Tensor] = []  # from the newest frame of each stack to the oldest
    for age in range(depth):
        layer = torch.where(shifted, layers[-1].roll(1, 0), newest - age) if age else newest
        layer[0] = torch.where(new[0], layer[0], before(held[:, -1 - age], layer))
        layers.append(layer)
    numbers = torch.stack(layers[::-1], 2)
    written = torch.stack([new & ~shifted] * (depth - 1) + [new], 2)
    ring.write(span.places(numbers, written), stacks)
    return numbers
