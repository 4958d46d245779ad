"""The unit in which a policy that learns from replay holds its values."""

import torch
from torch import Tensor, nn

from axiomrl.models.normalizer import OUTLIER

ORDINARY = 100  # rewards from 1 over this, up to this, are learned as they are
ABSURD = 1e6  # units


class RewardUnit(nn.Module):
    """It is set for good by the first rewards other than 0. With `legacy`, it is always the env's own."""

    size: Tensor

    def __init__(self, legacy: bool) -> None:
        super().__init__()
        self._legacy = legacy
        self.register_buffer("size", torch.tensor(float(legacy)), persistent=not legacy)  # 0 until it is set

    def forward(self, rewards: Tensor) -> Tensor:
        """From the env's units. An absurd reward counts as one unit.

        Values are means, so it would otherwise outweigh all others for as long as it is stored.
        """
        if self._legacy:
            return rewards
        scaled = rewards / self._size
        return torch.where(scaled.abs() > ABSURD, scaled.sign(), scaled)

    def restore(self, values: Tensor) -> Tensor:
        """To the env's units."""
        return values * self._size

    @torch.no_grad()
    def observe(self, rewards: Tensor, valid: Tensor) -> Tensor | int:
        """Sets the unit from the valid rewards, if it has yet to be set. Returns how many are absurd."""
        if self._legacy:
            return 0
        sizes = torch.where(valid, rewards, 0).abs().double()
        usual = (torch.where(sizes > 0, sizes, 1).log().sum() / (sizes > 0).sum()).exp()
        counted = (sizes > 0) & (sizes <= OUTLIER * usual)
        size = ((sizes * counted).square().sum() / counted.sum()).sqrt()
        size = torch.where((size > ORDINARY) | (size < 1 / ORDINARY), size, 1)
        self.size.copy_(torch.where((self.size == 0) & counted.any(), size, self.size))
        return (sizes > ABSURD * self._size).sum()

    @property
    def _size(self) -> Tensor:
        return torch.where(self.size > 0, self.size, 1)
