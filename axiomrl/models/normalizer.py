"""Running means and deviations: buffers, which travel with the weights. Each starts as the identity."""

import math

import torch
from torch import Tensor, nn

from axiomrl.device.collectives import summed

SMALLEST_STD = 1e-4
# A deviation is at least this share of its mean, which hides float32's rounding, and at least this much.
LEAST_OF_MEAN, LEAST_AT_ALL = 1e-6, 1e-12
OUTLIER = 1000  # times an element's usual size, or times 1 if that is more
PEAK_DECAY, LONGEST_HORIZON = 0.25, 1e6  # for each batch; in steps
SLACK = 2  # a critic may overshoot


class Normalizer(nn.Module):
    """Of all values so far."""

    mean: Tensor
    std: Tensor
    count: Tensor

    def __init__(self, shape: tuple[int, ...] = (), smallest_std: float = SMALLEST_STD) -> None:
        super().__init__()
        self._variance_floor = smallest_std**2
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("std", torch.ones(shape))
        self.register_buffer("count", torch.zeros(()))

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.mean).div_(self.std)

    def restore(self, normalized: Tensor) -> Tensor:
        """Undoes `forward`."""
        return torch.addcmul(self.mean, normalized, self.std)

    @torch.no_grad()
    def update(self, values: Tensor, valid: Tensor) -> None:
        """Merges in the valid ones of `values` [*valid.shape, *shape] (Chan, Golub and LeVeque, 1979)."""
        values = values.reshape(-1, *self.mean.shape).float()
        valid = valid.reshape(-1, *[1] * self.mean.ndim)
        added, total = summed(valid.sum().float(), torch.where(valid, values, 0).sum(0))
        batch_mean = total / added
        batch_variance = summed(torch.where(valid, values - batch_mean, 0).square().sum(0))[0] / added

        share = added / (self.count + added)
        shift = batch_mean - self.mean
        variance = self.std.square().lerp(batch_variance, share) + shift.square() * share * (1 - share)

        usable = variance.isfinite().all()  # not so for an empty batch, an overflow or a NaN
        self.mean.copy_(torch.where(usable, self.mean + shift * share, self.mean))
        self.std.copy_(torch.where(usable, variance.clamp(min=self._variance_floor).sqrt(), self.std))
        self.count += torch.where(usable, added, 0)

    def _merge(self, values: Tensor, counted: Tensor, earlier: Tensor, least: Tensor | float) -> Tensor:
        """As `update`, for each element by itself and in float64, whose squares cannot overflow.

        `counted` flags `values` [N, *shape], and the statistics so far weigh as `earlier` values. Returns
        how many were added.
        """
        values = torch.where(counted, values, 0).double()
        added, total = summed(counted.sum(0).double(), values.sum(0))
        batch_mean = total / added
        batch_variance = summed(values.sub_(batch_mean).mul_(counted).square_().sum(0))[0] / added

        share, shift = added / (earlier + added), batch_mean - self.mean
        variance = (1 - share) * (
            self.std.double().square() + share * shift.square()
        ) + share * batch_variance
        mean, usable = batch_mean - (1 - share) * shift, variance.isfinite()
        std = torch.maximum(variance.sqrt(), (LEAST_OF_MEAN * mean.abs()).clamp(min=least))
        self.mean.copy_(torch.where(usable, mean, self.mean))
        self.std.copy_(torch.where(usable, std, self.std))
        return torch.where(usable, added, 0)


class ObservationNormalizer(Normalizer):
    """Works in any units, and leaves out absurd values, such as a sensor's for "nothing seen".

    An element's usual size is the geometric mean of its values other than 0, which outliers hardly move.
    """

    log_size: Tensor
    sized: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__(shape)
        self.register_buffer("log_size", torch.zeros(shape))
        self.register_buffer("sized", torch.zeros(shape))  # how many values that is the mean of

    @torch.no_grad()
    def update(self, values: Tensor, valid: Tensor) -> None:
        values = values.reshape(-1, *self.mean.shape).float()
        valid, sizes = valid.reshape(-1, *[1] * self.mean.ndim), values.abs()
        has_size = valid & (sizes > 0)
        rows, added, total = summed(
            valid.sum().float(), has_size.sum(0).float(), torch.where(has_size, sizes, 1).log_().sum(0)
        )
        self.sized += added
        self.log_size += (total - added * self.log_size) / self.sized.clamp(min=1)
        limit = OUTLIER * self.log_size.clamp(min=0).double().exp()
        # Statistics that absurd values set, before anything else was known, are forgotten.
        earlier = self.count * (torch.maximum(self.mean.abs(), self.std) <= limit)
        self._merge(values, valid & (sizes <= limit.float()), earlier, LEAST_AT_ALL)
        self.count += rows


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
        (largest,) = summed(torch.where(valid, rewards, 0).abs().amax())
        self.peak.copy_(torch.where(largest > 0, torch.maximum(largest, PEAK_DECAY * self.peak), self.peak))
        limit = torch.where(self.peak > 0, self.peak / max(1 - gamma, 1 / LONGEST_HORIZON), math.inf)
        self.count *= torch.maximum(self.mean.abs(), self.std) <= SLACK * limit
        self.mean.clamp_(-SLACK * limit, SLACK * limit)
        self.std.clamp_(max=SLACK * limit)

    @torch.no_grad()
    def update(self, values: Tensor, valid: Tensor) -> None:
        least = SMALLEST_STD * torch.where(self.peak > 0, self.peak.clamp(max=1), 1)
        self.count += self._merge(values.flatten(), valid.flatten(), self.count, least.double())
