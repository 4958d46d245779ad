"""Running mean and deviation. They are buffers, so they travel with the weights."""

import torch
from torch import Tensor, nn

from axiomrl.models.ranks import summed

SMALLEST_STD = 1e-4


class Normalizer(nn.Module):
    """The identity until it is first updated."""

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
