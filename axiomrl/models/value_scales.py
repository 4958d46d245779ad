"""The scales in which critics hold their values, whatever the units of the env's rewards."""

import math

import torch
from torch import Tensor, nn

from axiomrl.device.collectives import largest
from axiomrl.models.inputs import OUTLIER, SMALLEST_STD, Normalizer

PEAK_DECAY, LONGEST_HORIZON = 0.25, 1e6  # for each batch; in steps
SLACK = 2  # a critic may overshoot
ORDINARY = 100  # rewards from 1 over this, up to this, are learned as they are
ABSURD = 1e6  # units


class ReturnNormalizer(Normalizer):
    """Works in any units, and recovers from absurd rewards.

    Returns are bootstrapped from values that it has scaled, so they cannot show that it is far too wide.
    Rewards can: no return is larger than the largest of them times the horizon.
    """

    peak: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("peak", torch.zeros(()))  # the largest reward lately

    @torch.no_grad()
    def bound(self, rewards: Tensor, valid: Tensor, gamma: float) -> None:
        """Narrows it to what recent rewards allow, and then forgets its past. Rewards of 0 tell nothing."""
        top = largest(torch.where(valid, rewards, 0).abs().amax())
        self.peak.copy_(torch.where(top > 0, torch.maximum(top, PEAK_DECAY * self.peak), self.peak))
        limit = torch.where(self.peak > 0, self.peak / max(1 - gamma, 1 / LONGEST_HORIZON), math.inf)
        self.count *= torch.maximum(self.mean.abs(), self.std) <= SLACK * limit
        self.mean.clamp_(-SLACK * limit, SLACK * limit)
        self.std.clamp_(max=SLACK * limit)

    @torch.no_grad()
    def update(self, values: Tensor, valid: Tensor) -> None:
        least = SMALLEST_STD * torch.where(self.peak > 0, self.peak.clamp(max=1), 1)
        self.count += self._merge(values.flatten(), valid.flatten(), self.count, least.double())


class RewardUnit(nn.Module):
    """For replay. The first rewards other than 0 set it for good. With `legacy`, it is the env's own."""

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
