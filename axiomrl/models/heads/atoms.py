"""A distribution of returns as probabilities on a fixed number of atoms (Bellemare et al. 2017)."""

import math

import torch
from torch import Tensor, nn

# Uneven atoms reach this many times as far as the largest expected return, to hold the rare ones too.
HEADROOM = 100
VALUE_LIMIT_HELP = (
    "The largest return that the atoms cover at first, in multiples of a typical reward. With --even-atoms "
    "it is in the env's own units. The atoms spread out when returns outgrow it."
)


class Atoms(nn.Module):
    """`count` atoms, which start out from -`limit` to `limit`, and `widen` when the returns need it.

    Unless they are `even`, they thin out away from 0, so that returns of any size have the same relative
    precision.
    """

    support: Tensor
    prior: Tensor
    largest_value: Tensor  # the size of the largest mean that the critic has given so far
    needed_limit: Tensor

    def __init__(self, count: int, limit: float, even: bool) -> None:
        super().__init__()
        self._headroom = 1 if even else HEADROOM
        places = torch.linspace(-1, 1, count, dtype=torch.float64) * (limit if even else math.asinh(limit))
        self._first_support = (places if even else places.sinh()).float()
        # Far atoms start out unlikely, or the least noise in their probabilities would swamp the mean.
        self._first_prior = (-2 * places.abs() * (not even)).float()
        self.register_buffer("support", self._first_support.clone())
        self.register_buffer("prior", self._first_prior.clone())
        self.register_buffer("largest_value", torch.zeros(()))
        self.register_buffer("needed_limit", torch.zeros(()))

    def log_probs(self, logits: Tensor) -> Tensor:
        """The log-probabilities [..., atoms] that a network's outputs [..., atoms] stand for."""
        return (logits + self.prior).log_softmax(-1)

    def probabilities(self, logits: Tensor) -> Tensor:
        """The probabilities [..., atoms] that a network's outputs [..., atoms] stand for."""
        return (logits + self.prior).softmax(-1)

    def mean(self, logits: Tensor) -> Tensor:
        """The expected returns [...]."""
        return self.probabilities(logits) @ self.support

    def clipped_share(self, probabilities: Tensor, reward: Tensor, discount: Tensor) -> Tensor:
        """How much probability `backed_up` finds past the last atoms, on average."""
        values = torch.addcmul(reward[:, None], discount[:, None], self.support)
        return (probabilities * (values.abs_() > self.support[-1])).sum() / len(reward)

    def backed_up(self, probabilities: Tensor, reward: Tensor, discount: Tensor) -> Tensor:
        """The probabilities [N, atoms] of reward + discount x return. A value is split between two atoms."""
        support = self.support
        values = torch.addcmul(reward[:, None], discount[:, None], support).clamp(support[0], support[-1])
        above = self._next_above(values).clamp_(1, len(support) - 1)
        low = support[above - 1]
        upper = probabilities * (values - low) / (support[above] - low)
        projected = torch.zeros_like(probabilities).scatter_add_(1, above, upper)
        return projected.scatter_add_(1, above - 1, probabilities - upper)

    def _next_above(self, values: Tensor) -> Tensor:
        """The number of the next atom above each value."""
        return torch.bucketize(values, self.support)

    @torch.no_grad()
    def observe(self, next_values: Tensor, reward: Tensor, discount: Tensor) -> None:
        """Notes how far the atoms must reach to hold the targets of these transitions. All are [N]."""
        target = torch.addcmul(reward, discount, next_values).abs_().amax()
        # No return exceeds the largest of these, so a critic that overestimates cannot widen its own range.
        possible = (reward.abs() / (1 - discount)).nan_to_num_(0).amax()
        self.largest_value.clamp_(min=next_values.abs().amax())
        self.needed_limit.clamp_(min=possible.minimum(self._headroom * target))

    @property
    def shortfall(self) -> Tensor:
        """How many times as far the atoms must reach. Above 1, `widen` is due."""
        return self.needed_limit / self.support[-1]

    @property
    def in_value_units(self) -> list[Tensor]:
        """The tensors to multiply when the values' unit changes. That keeps every distribution exactly."""
        return [self.support, self.largest_value, self.needed_limit]

    @torch.no_grad()
    def widen(self) -> bool:
        """Makes the atoms reach far enough. Returns whether the logits must start again from 0.

        The atoms that hold what has been learned stay where they are, and those beyond them spread out.
        """
        support = self.support
        first = self._first_support.to(support)
        # After a first large prize, all that was learned may round to 0. Atoms on it would be wasted.
        finest = first[(len(first) + 1) // 2]
        starts_again = bool(first[-1] > 2 * support[-1] and self.largest_value < finest)
        if starts_again:
            support.copy_(first)
            self.prior.copy_(self._first_prior)
            self.largest_value.zero_()
        if self.shortfall > 1:
            moves = nn.functional.pad(support[:-2] > self.largest_value, (1, 0))
            moves = nn.functional.pad(moves, (0, 1), value=True)  # the last atom always does
            rank = moves.cumsum(0) + moves.cumsum(0).flip(0)  # from 1 for the first that moves, on each side
            log_stretch = rank / rank[-1] * (2 * self.shortfall).log()
            support.mul_(log_stretch.exp())
            self.prior.sub_(log_stretch)  # so that each atom adds to the mean what it did before
        return starts_again


class FixedAtoms(Atoms):
    """Even atoms that never widen, for rewards that are scaled to fit them. A backup needs no search."""

    def __init__(self, count: int, limit: float) -> None:
        super().__init__(count, limit, even=True)
        self._limit, self._spacing = limit, 2 * limit / (count - 1)

    def _next_above(self, values: Tensor) -> Tensor:
        return ((values + self._limit) / self._spacing + 1).long()
