"""Stacks of frames, stored as the numbers of their frames, and each frame once."""

from collections.abc import Callable

import torch
from torch import Tensor

from axiomrl.envs.spaces.layout import Layout
from axiomrl.replay.ring import Ring, Span

# Gives a value [B, ...] of the row that each trajectory goes on from. It is given the values of the rows
# that wait in the replay, [B, ...], and those of the batch, [T + 1, B, ...], where that row may be instead.
Before = Callable[[Tensor, Tensor], Tensor]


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
