"""Objectives per row, as pure functions. Arguments are [T, B]."""

import torch
from torch import Tensor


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
