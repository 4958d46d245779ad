"""A distribution of returns as probabilities on fixed atoms (Bellemare et al. 2017)."""

import math

import torch
from torch import Tensor, nn


class Atoms(nn.Module):
    """`count` of them from -`limit` to `limit`. Unless they are `even`, they thin out away from 0.

    So one range serves returns of any usual size, each with the same relative precision.
    """

    support: Tensor
    prior: Tensor

    def __init__(self, count: int, limit: float, even: bool) -> None:
        super().__init__()
        places = torch.linspace(-1, 1, count, dtype=torch.float64) * (limit if even else math.asinh(limit))
        self.register_buffer("support", (places if even else places.sinh()).float(), persistent=False)
        # Far atoms start out unlikely, or the least noise in their probabilities would swamp the mean.
        self.register_buffer("prior", (-2 * places.abs() * (not even)).float(), persistent=False)

    def log_probs(self, logits: Tensor) -> Tensor:
        """From a network's outputs [..., atoms]."""
        return (logits + self.prior).log_softmax(-1)

    def probabilities(self, logits: Tensor) -> Tensor:
        """From the same."""
        return (logits + self.prior).softmax(-1)

    def mean(self, logits: Tensor) -> Tensor:
        """The expected returns [...]."""
        return self.probabilities(logits) @ self.support

    def clipped_share(self, probabilities: Tensor, reward: Tensor, discount: Tensor) -> Tensor:
        """How much of that probability `backed_up` finds past the last atoms, on average."""
        values = torch.addcmul(reward[:, None], discount[:, None], self.support)
        return (probabilities * (values.abs_() > self.support[-1])).sum() / len(reward)

    def backed_up(self, probabilities: Tensor, reward: Tensor, discount: Tensor) -> Tensor:
        """Those of reward + discount x return, [N, atoms]. Each value is split between its two neighbours."""
        support = self.support
        values = torch.addcmul(reward[:, None], discount[:, None], support).clamp(support[0], support[-1])
        above = torch.bucketize(values, support).clamp_(1, len(support) - 1)
        low = support[above - 1]
        upper = probabilities * (values - low) / (support[above] - low)
        return (
            torch.zeros_like(probabilities)
            .scatter_add_(1, above, upper)
            .scatter_add_(1, above - 1, probabilities - upper)
        )
