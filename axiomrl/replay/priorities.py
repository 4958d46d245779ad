"""Draws places in proportion to their priorities, in two steps and with no retry."""

import torch
from torch import Tensor

BLOCK = 32  # places; a draw picks a block first, and then a place in it


class Priorities:
    """`values` has each place's priority, or 0 if there is nothing to draw. Write it, then call `index`."""

    def __init__(self, capacity: int, device: torch.device) -> None:
        blocks = capacity // BLOCK + 1
        self._blocks = torch.zeros(blocks, BLOCK, device=device)
        self.values = self._blocks.view(-1)[: capacity + 1]  # with a ring's spare place
        self.totals = torch.zeros(blocks, dtype=torch.float64, device=device)  # up to each block's end

    def index(self) -> None:
        """Brings the sums up to date."""
        self.values[-1:].zero_()
        torch.cumsum(self._blocks.sum(1), 0, dtype=torch.float64, out=self.totals)

    def draw(self, uniform: Tensor) -> Tensor:
        """Places [N], for random float64 numbers [2, N] from 0 up to 1."""
        # Above 0 and at most the total, so that a draw never falls on a place with no priority.
        of_all, of_block = 1 - uniform
        blocks = torch.searchsorted(self.totals, of_all * self.totals[-1])
        sums = self._blocks.index_select(0, blocks).cumsum(1, dtype=torch.float64)
        return blocks * BLOCK + torch.searchsorted(sums, of_block[:, None] * sums[:, -1:]).squeeze(1)
