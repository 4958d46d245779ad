"""Objectives per row, as pure functions. Arguments are [T, B]."""

import torch
from torch import Tensor

from axiomrl.device.collectives import masked_mean
from axiomrl.device.staging import Tensors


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


def diagnose(seen: list[Tensor], first_epoch: int, clip: float) -> Tensors:
    """The clip fraction and the explained variance of an update.

    `seen` has each minibatch's log-ratios, values, returns and valid flags, as [4, T, B]. The critic is
    judged on the `first_epoch` minibatches alone, whose rows it had yet to learn from.
    """
    log_ratio, _, _, valid = torch.cat([rows.flatten(1) for rows in seen], 1)[:, None]
    clipped = masked_mean((log_ratio.expm1().abs() > clip).float(), valid > 0)
    _, value, target, valid = torch.cat([rows.flatten(1) for rows in seen[:first_epoch]], 1)[:, None]
    both = torch.stack([target - value, target])
    unexplained, total = masked_mean((both - masked_mean(both, valid > 0)[:, None, None]).square(), valid > 0)
    return {
        "clip_fraction": clipped,
        "explained_variance": torch.where(total > 0, 1 - unexplained / total, 0),
    }
