"""Stacks of frames, stored as the numbers of their frames, and each frame once."""

import torch
from torch import Tensor

from axiomrl.envs.spaces.layout import Layout
from axiomrl.replay.ring import Ring, Span


def stacked_fields(layout: Layout, depth: int) -> list[str]:
    """The observation's images that stack that many frames along their first axis."""
    return [part.field for part in layout.observations if part.kind == "image" and part.shape[0] == depth > 1]


def add_stacks(
    ring: Ring,
    span: Span,
    stacks: Tensor,
    new: Tensor,
    joined: Tensor,
    held: Tensor,
    last: tuple[Tensor, Tensor],
) -> Tensor:
    """Stores the frames of the `new` stacks [T + 1, B, depth, ...], and returns their numbers.

    A `joined` row is stored already: at the row and column `last` [B] of this batch, or, where
    that column is negative, with the frames in `held` [B, depth].
    """
    depth = stacks.shape[2]
    shifted = torch.zeros_like(new)
    shifted[1:] = (stacks[1:, :, :-1] == stacks[:-1, :, 1:]).flatten(2).all(2) & (new | joined)[:-1]
    newest = span.extend((torch.where(shifted, 1, depth) * new).t()).t()
    layers: list[Tensor] = []  # from the newest frame of each stack to the oldest
    for age in range(depth):
        layer = torch.where(shifted, layers[-1].roll(1, 0), newest - age) if age else newest
        layers.append(torch.where(joined, torch.where(last[1] < 0, held[:, -1 - age], layer[last]), layer))
    numbers = torch.stack(layers[::-1], 2)
    written = torch.stack([new & ~shifted] * (depth - 1) + [new], 2)
    ring.write(span.places(numbers, written), stacks)
    return numbers
