"""The scales in which critics hold their values, so that learning does not depend on the env's units.

No reward is capped. When a scale moves, the critic's last layer moves the other way, so the values that it
has learned stay as they were. That is PopArt (van Hasselt et al. 2016).
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from axiomrl.device.collectives import masked_mean, summed
from axiomrl.models.normalizers import Normalizer

SMALLEST_SCALE = 1e-20  # stands for 0 until the first reward comes
# Returns that are far from the scale count up to this many times as much as usual ones. They get half of
# that weight when their mean square is SURPRISE times as large as the scale's, or as small.
FORGETTING, SURPRISE = 30, 30
# A gradient step on the layers below moves a value in proportion to the last layer's norm. With much more
# than this, that noise would itself keep the returns, and so the scale, from ever narrowing.
LARGEST_NORM = 100


class ScaleChange(NamedTuple):
    """A value that was `v` in the old scale is `ratio * v + shift` in the new one."""

    ratio: Tensor
    shift: Tensor

    @torch.no_grad()
    def apply_to(self, last_layer: list[Tensor]) -> None:
        """Keeps a critic's values. `last_layer` has the bias that is added to them, and then the rest.

        Only a scale that has narrowed about a hundredfold takes the layer to LARGEST_NORM. From there on,
        what was learned at the wider scale fades as the scale narrows further.
        """
        if not last_layer:
            return
        norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(last_layer)))
        kept = (norm.clamp(min=LARGEST_NORM) / (norm * self.ratio)).clamp(max=1)
        torch._foreach_mul_(last_layer, kept * self.ratio)
        last_layer[0] += kept * self.shift


class ReturnNormalizer(Normalizer):
    """The running mean and deviation of an on-policy critic's targets.

    Every batch of the run counts alike while the returns keep their size. When they leap, the scale follows
    at once. When they collapse, it forgets as far as its large rewards were a one-off. So it recovers from
    an early burst of huge rewards, and remembers a prize that has recurred through any pause.
    """

    reward_norm: Tensor  # the root of the sum of all squared rewards
    concentration: Tensor  # 1 over the number of batches that this sum effectively comes from

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("reward_norm", torch.zeros(()))
        self.register_buffer("concentration", torch.zeros(()))

    @torch.no_grad()
    def observe(self, rewards: Tensor, valid: Tensor) -> None:
        """Takes in a whole batch's rewards [T, B], before its returns."""
        (added,) = summed(rewards.where(valid, 0).double().square().sum())
        added = added.nan_to_num(0, posinf=0)
        total = self.reward_norm.double().square() + added
        share = (added / total).nan_to_num(0)
        self.concentration.copy_((1 - share).square() * self.concentration + share.square())
        self.reward_norm.copy_(total.sqrt().clamp(max=torch.finfo(torch.float32).max))

    def bootstrapped(self, normalized: Tensor) -> Tensor:
        """Values in units of reward, to make targets from. An untrained critic has no units, so gives 0."""
        return self.restore(normalized) * (self.count > 0)

    @torch.no_grad()
    def rescale(self, returns: Tensor, values: Tensor, valid: Tensor) -> ScaleChange:
        """Takes in the valid returns [T, B]. The caller applies the change to the critic that gave `values`.

        Through a leap or a collapse, the change keeps every value. While returns only drift, as they do when
        the policy improves, values may go along with the scale as far as that brings them nearer to these
        returns. Without that least-squares step a critic lags, and CartPole takes a quarter more steps.
        """
        mean, std = self.mean.double(), self.std.double()
        is_trained = self.count > 0
        before = self(values)
        growth = masked_mean(returns.double().square(), valid) / (mean.square() + std.square())
        surprise = 1 / (1 + (SURPRISE * growth.minimum(1 / growth)).square())
        weight = 1 + FORGETTING * surprise * self.concentration.where(growth < 1, 1)
        self.count += self.merge(returns.flatten(), valid.flatten(), self.count / weight, SMALLEST_SCALE)

        kept = self(values)
        move = before - kept
        gain, size = masked_mean(torch.stack([self(returns) - kept, move]) * move, valid)
        along = (gain / size).nan_to_num(0).clamp(0, 1).double().mul(1 - surprise).where(is_trained, 1)
        ratio, shift = std / self.std, (mean - self.mean) / self.std
        return ScaleChange(((1 - along) * ratio + along).float(), ((1 - along) * shift).float())


class RewardUnit(nn.Module):
    """The unit of values that are learned from replay: the root mean square of all rewards drawn so far.

    It never forgets. If it narrowed between the draws of a rare large reward and widened for each of them,
    that reward would count for less than its share.
    """

    size: Tensor
    count: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("size", torch.ones(()))
        self.register_buffer("count", torch.zeros(()))

    def forward(self, rewards: Tensor) -> Tensor:
        return rewards / self.size

    def restore(self, values: Tensor) -> Tensor:
        return values * self.size

    @torch.no_grad()
    def rescale(self, rewards: Tensor, weights: Tensor) -> Tensor:
        """Takes in rewards [N] with their importance weights. Returns what to multiply learned values by."""
        before = self.size.double()
        is_trained = self.count > 0
        total, weight = summed(rewards.double().square().dot(weights.double()), weights.sum().double())
        mean_square = total / weight
        self.count += len(rewards)
        share = len(rewards) / self.count.double()
        size = ((1 - share) * before.square() + share * mean_square).sqrt().clamp(min=SMALLEST_SCALE)
        self.size.copy_(size.where(size.isfinite(), before))
        return (before / self.size).where(is_trained, 1).float()


class ReturnBound(RewardUnit):
    """A unit in which no return can be larger than `limit`, going by the rewards that were drawn so far.

    It keeps no value when it widens. The critic's values grow with it, and are corrected from the replay.
    """

    def __init__(self, limit: float) -> None:
        super().__init__()
        self._limit = limit

    @torch.no_grad()
    def observe(self, reward: Tensor, discount: Tensor) -> None:
        """Takes in transitions [N]. No return is larger than that of the largest one, repeated for ever."""
        bound = (reward.abs() / (1 - discount)).nan_to_num(0, posinf=0).amax() / self._limit
        earlier = self.size * (self.count > 1)  # a run that starts from another has a count of at most 1
        self.size.copy_(bound.maximum(earlier).clamp(min=SMALLEST_SCALE))
        self.count += len(reward)
