"""Running means and deviations. They are buffers, so they travel with the weights."""

import math

import torch
from torch import Tensor, nn

from axiomrl.device.collectives import largest, summed
from axiomrl.envs.spaces.observations import MOST_REMAINDERS

SMALLEST_STD = 1e-4
# A deviation is at least this share of its mean, which hides float32's rounding, and at least this much.
LEAST_OF_MEAN, LEAST_AT_ALL = 1e-6, 1e-12
REMAINDER_SIZE = 2**-24  # beside the float32 that it corrects
OUTLIER = 1000  # times an element's usual size, or times 1 if that is more
GAP = 100  # between an element's largest size and all its others


class Normalizer(nn.Module):
    """The running mean and deviation of values of one shape. It starts as the identity."""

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

    def merge(self, values: Tensor, counted: Tensor, earlier: Tensor, least_std: float) -> Tensor:
        """As `update`, but for each element by itself, and the statistics so far weigh as `earlier` values.

        `counted` flags `values` [N, *shape]. Returns how many were added.
        """
        mean, std, added = _pooled(values, counted, self.mean, self.std, earlier)
        usable = std.isfinite()
        std = std.maximum((LEAST_OF_MEAN * mean.abs()).clamp(min=least_std))
        self.mean.copy_(torch.where(usable, mean, self.mean))
        self.std.copy_(torch.where(usable, std, self.std))
        return torch.where(usable, added, 0)


class ObservationNormalizer(Normalizer):
    """Works in any units, and leaves out absurd values, such as a sensor's for "nothing seen".

    An element's usual size is the geometric mean of its values other than 0, which outliers hardly move.
    Its one largest size is left out too if all others are far below: clipped, a constant loses nothing.

    Values that float32 cannot hold come with so many `remainders`, and so does their mean.
    """

    log_size: Tensor
    sized: Tensor
    top_sizes: Tensor
    mean_remainders: Tensor

    def __init__(self, shape: tuple[int, ...], remainders: int = 0) -> None:
        super().__init__(shape)
        self._remainders = remainders
        self.register_buffer("log_size", torch.zeros(shape))
        self.register_buffer("sized", torch.zeros(shape))  # how many values that is the mean of
        self.register_buffer("top_sizes", torch.zeros(2, *shape))  # the largest, and the largest below that
        self.register_buffer("mean_remainders", torch.zeros(MOST_REMAINDERS, *shape))

    @property
    def outruns_float32(self) -> bool:
        """Whether some element varies so little beside its size that float32 could not show it."""
        return bool((self.std < self._float32_floor() / 2).any())

    @torch.no_grad()
    def update(self, values: Tensor, valid: Tensor, *remainders: Tensor) -> None:
        values = values.reshape(-1, *self.mean.shape).float()
        valid = valid.reshape(-1, *[1] * self.mean.ndim)
        sizes = values.abs()
        has_size = valid & (sizes > 0)
        rows, added, total = summed(
            valid.sum().float(), has_size.sum(0).float(), torch.where(has_size, sizes, 1).log_().sum(0)
        )
        self.sized += added
        self.log_size += (total - added * self.log_size) / self.sized.clamp(min=1)
        top, second = self._note_top_sizes(sizes.mul_(valid).nan_to_num_(0))
        limit = OUTLIER * self.log_size.clamp(min=0).double().exp()
        limit = torch.where((second > 0) & (top > GAP * second), limit.minimum(GAP * second), limit)
        # Statistics that absurd values set, before anything else was known, are forgotten.
        earlier = self.count * (torch.maximum(self.mean.abs(), self.std) <= limit)
        counted = valid & (sizes <= limit.float())
        if self._remainders:
            self._merge_with_remainders(values, remainders, counted, earlier)
        else:
            self.merge(values, counted, earlier, LEAST_AT_ALL)
        self.count += rows

    def _note_top_sizes(self, sizes: Tensor) -> Tensor:
        top = largest(sizes.amax(0).maximum(self.top_sizes[0]))
        below = ((seen * (seen < top)).amax(0) for seen in (sizes, self.top_sizes))
        return self.top_sizes.copy_(torch.stack([top, largest(torch.maximum(*below))]))

    def _merge_with_remainders(
        self, values: Tensor, remainders: tuple[Tensor, ...], counted: Tensor, earlier: Tensor
    ) -> None:
        """Works on distances from an origin among the values, since even float64 cannot hold every int64."""
        # An element that has never varied keeps float32's floor, so a caller that rounds it does no harm.
        was_constant = torch.isclose(self.std, self._float32_floor(), atol=0)
        # If such a constant was seen only as float32 so far, its first remainder is no change in it.
        is_same = largest((values - self.mean).abs_().where(counted, 0).amax(0)) == 0
        earlier = earlier * ~(was_constant & is_same & (self.mean_remainders[0] == 0))
        has_past = earlier > 0
        origin = self.mean.where(has_past, largest(values.where(counted, -math.inf).amax(0))).double()
        distances = values - origin
        for remainder in remainders:
            distances += remainder.reshape(values.shape)
        past = self.mean_remainders.double().sum(0) * has_past, self.std * ~was_constant
        distance, std, _ = _pooled(distances, counted, *past, earlier)

        usable = std.isfinite()
        mean = (origin + distance).float()
        self.mean.copy_(mean.where(usable, self.mean))
        left = (origin - mean) + distance
        for stored in self.mean_remainders:
            left = left - stored.copy_(left.where(usable, stored))
        rounding = (LEAST_OF_MEAN * REMAINDER_SIZE**self._remainders * mean.abs()).clamp(min=LEAST_AT_ALL)
        self.std.copy_(std.where(std > rounding, self._float32_floor()).where(usable, self.std))

    def _float32_floor(self) -> Tensor:
        return (LEAST_OF_MEAN * self.mean.abs()).clamp(min=LEAST_AT_ALL)


def _pooled(
    values: Tensor, counted: Tensor, mean: Tensor, std: Tensor, earlier: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The mean and deviation of the `counted` values [N, ...] together with `earlier` ones, and their count.

    It works in float64, whose squares cannot overflow. Where nothing is counted, the deviation is NaN.
    """
    values = torch.where(counted, values, 0).double()
    added, total = summed(counted.sum(0).double(), values.sum(0))
    batch_mean = total / added
    batch_variance = summed(values.sub_(batch_mean).mul_(counted).square_().sum(0))[0] / added

    share = added / (earlier + added)
    shift = batch_mean - mean
    variance = (1 - share) * (std.double().square() + share * shift.square()) + share * batch_variance
    return batch_mean - (1 - share) * shift, variance.sqrt(), added
