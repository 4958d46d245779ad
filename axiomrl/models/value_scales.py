"""The scales in which critics hold their values, whatever the units of the env's rewards."""

import math

import torch
from torch import Tensor, nn

from axiomrl.device.collectives import largest
from axiomrl.models.inputs import OUTLIER, SMALLEST_STD, Normalizer

PEAK_DECAY, LONGEST_HORIZON = 0.25, 1e6  # for each batch; in steps
SLACK = 2  # a critic may overshoot
ORDINARY = 100  # rewards from 1 over this, up to this, are learned as they are
# Times the largest established reward. A larger one counts as the first, as a prize that was just found may.
ABSURD, GLITCH = 100, 1e6  # past the second, it counts as an ordinary one
PERIODS, RECURRENCES, PERIOD_GROWTH = 8, 3, 1.2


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
        limit = torch.where(
            self.peak > 0, (self.peak / (1 - gamma)).minimum(self.peak * LONGEST_HORIZON), math.inf
        )
        self.count *= torch.maximum(self.mean.abs(), self.std) <= SLACK * limit
        self.mean.clamp_(-SLACK * limit, SLACK * limit)
        self.std.clamp_(max=SLACK * limit)

    @torch.no_grad()
    def update(self, values: Tensor, valid: Tensor) -> None:
        least = SMALLEST_STD * torch.where(self.peak > 0, self.peak.clamp(max=1), 1)
        self.count += self._merge(values.flatten(), valid.flatten(), self.count, least.double())


class RewardUnit(nn.Module):
    """The unit of values that are learned from replay. With `legacy`, it is always the env's own.

    Values are means, so one absurd reward would outweigh all others for as long as it is stored. What tells
    it from a rare prize is that a prize recurs. So the run is cut into periods of growing length, and a size
    counts as established once a few of the latest have reached it.
    """

    size: Tensor
    periods: Tensor  # the newest first: each one's largest reward, and its mean size of those other than 0
    counts: Tensor  # the steps at which the newest began; those so far; and its rewards other than 0
    largest: Tensor  # of all rewards

    def __init__(self, legacy: bool) -> None:
        super().__init__()
        self._legacy = legacy
        self.register_buffer("size", torch.ones(()), persistent=not legacy)
        for name, shape in {"periods": (PERIODS, 2), "counts": (3,), "largest": ()}.items():
            self.register_buffer(name, torch.zeros(shape), persistent=not legacy)

    def forward(self, rewards: Tensor, count: int) -> Tensor:
        """From the env's units, for sums of that many rewards. They are held near what is established."""
        if self._legacy:
            return rewards
        peak = self._established()[0]
        peak = torch.where(peak > 0, peak, math.inf)  # an algorithm may have stored rows of its own
        limit = torch.where(rewards.abs() > GLITCH * peak, peak, (ABSURD + count) * peak)
        return rewards.clamp(-limit, limit) / self.size

    def restore(self, values: Tensor) -> Tensor:
        """To the env's units."""
        return values * self.size

    @torch.no_grad()
    def observe(self, rewards: Tensor, valid: Tensor, learning_starts: int) -> Tensor | int:
        """Takes note of the valid rewards. Returns whether any so far is too large to count in full."""
        if self._legacy:
            return 0
        sizes = torch.where(valid, rewards, 0).abs().double()
        began, steps, seen = self.counts.double()
        is_over = (steps >= PERIOD_GROWTH * began) & (seen > 0)
        moved_on = nn.functional.pad(self.periods[:-1], (0, 0, 1, 0))
        self.periods.copy_(torch.where(is_over, moved_on, self.periods))
        (peak, mean), earlier = self.periods[0].double(), seen * ~is_over
        seen = earlier + sizes.count_nonzero()
        mean = (mean * earlier + sizes.sum()) / seen.clamp(min=1)
        self.periods[0] = torch.stack([peak.maximum(sizes.amax()), mean])
        self.counts.copy_(torch.stack([torch.where(is_over, steps, began), steps + valid.sum(), seen]))
        self.largest.copy_(self.largest.maximum(self.periods[0, 0]))

        peak, mean = self._established()
        fitting = torch.where((mean > ORDINARY) | (mean < 1 / ORDINARY), mean, 1)
        # A new unit spoils what was learned in the old one.
        is_due = (steps < learning_starts) | (mean > OUTLIER * self.size) | (mean < self.size / OUTLIER)
        self.size.copy_(torch.where(is_due & (mean > 0), fitting, self.size))
        return self.largest > ABSURD * peak

    def _established(self) -> Tensor:
        """The largest and the mean size. While few periods have had a reward, the least of theirs."""
        ranked = self.periods.topk(RECURRENCES, 0).values
        return torch.where(ranked > 0, ranked, ranked[0]).amin(0)
