"""Objectives per row, and means over the valid rows. Arguments are [T, B]."""

import torch
from torch import Tensor

from axiomrl.models.ranks import summed


def clipped_objective(log_ratio: Tensor, advantages: Tensor, clip: float) -> Tensor:
    """PPO's pessimistic objective (Schulman et al. 2017, eq. 7)."""
    ratio = log_ratio.exp()
    return torch.minimum(ratio * advantages, ratio.clamp(1 - clip, 1 + clip) * advantages)


def truncated_objective(log_ratio: Tensor, advantages: Tensor) -> Tensor:
    """Gives the policy gradient, weighted by the ratio truncated at 1 (Espeholt et al. 2018, 4.2)."""
    return log_ratio.detach().clamp(max=0).exp() * advantages * log_ratio


def kl_estimate(log_ratio: Tensor) -> Tensor:
    """An unbiased and never negative estimate of the divergence from the policy that acted."""
    return log_ratio.expm1() - log_ratio


def masked_mean(values: Tensor, valid: Tensor) -> Tensor:
    """Of values [..., T, B] over the valid [T, B] of all learners; 0 if none is."""
    return summed(share_of_mean(values, valid))[0]


def share_of_mean(values: Tensor, valid: Tensor) -> Tensor:
    """This learner's term of that mean. A product would let a masked NaN through."""
    return torch.where(valid, values, 0).sum((-2, -1)) / summed(valid.sum())[0].clamp(min=1)


def standardized(values: Tensor, valid: Tensor) -> Tensor:
    """With mean 0 and deviation 1 over the valid rows. A lone row gives 0."""
    centred = values - masked_mean(values, valid)
    return centred / (masked_mean(centred.square(), valid).sqrt() + 1e-8)
