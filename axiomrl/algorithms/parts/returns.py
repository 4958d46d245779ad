"""Value targets and advantages. Every argument and result is [T + 1, B].

`rewards[t]` follows the action of row t. `values[t]` is 0 where the episode terminated. `valid[t]` is false
where row t has no action to learn from, which includes an episode's final row and the last row. The row
before such a row bootstraps from its value, and no later reward reaches past it.
"""

from typing import NamedTuple

import torch
from torch import Tensor


class Targets(NamedTuple):
    """What the critic should predict, and the actions' advantages, in units of reward."""

    returns: Tensor
    advantages: Tensor


def clip_rewards(rewards: Tensor, limit: float | None) -> Tensor:
    return rewards if limit is None else rewards.clamp(-limit, limit)


def gae(rewards: Tensor, values: Tensor, valid: Tensor, gamma: float, lam: float) -> Targets:
    """Generalised advantage estimation (Schulman et al. 2016, eq. 16), and the lambda-returns."""
    advantages = _discounted_sums(_td_errors(rewards, values, valid, gamma), gamma * lam * valid)
    return Targets(values + advantages, advantages)


def vtrace(
    rewards: Tensor, values: Tensor, valid: Tensor, log_ratio: Tensor, gamma: float, lam: float
) -> Targets:
    """V-trace with lambda and both ratios truncated at 1 (Espeholt et al. 2018, eq. 1 and remark 2).

    An advantage is corrected for the actions after its own, but not for its own: the objective applies that
    ratio. On-policy, this equals `gae`.
    """
    rho = torch.where(valid, log_ratio.clamp(max=0).exp(), 0)
    errors = _td_errors(rewards, values, valid, gamma)
    corrections = _discounted_sums(rho * errors, gamma * lam * rho)
    advantages = torch.where(valid, errors + gamma * lam * corrections.roll(-1, 0), 0)
    return Targets(values + corrections, advantages)


def _td_errors(rewards: Tensor, values: Tensor, valid: Tensor, gamma: float) -> Tensor:
    return torch.where(valid, rewards + gamma * values.roll(-1, 0) - values, 0)


def _discounted_sums(terms: Tensor, discounts: Tensor) -> Tensor:
    """sums[t] = terms[t] + discounts[t] * sums[t + 1], in log2(T) passes that each double their reach."""
    sums = terms.clone()
    discounts = discounts[:-1]
    reach = 1
    while reach < len(terms):
        sums[:-reach].add_(discounts * sums[reach:])
        discounts = discounts[:-reach] * discounts[reach:]
        reach *= 2
    return sums
