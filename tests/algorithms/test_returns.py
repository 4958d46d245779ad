import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from axiomrl.algorithms.parts.returns import gae, vtrace

seeds, lengths, fractions = st.integers(0, 10**6), st.integers(1, 20), st.floats(0, 1)


def trajectory(seed, length, ending=0.0):
    """Rewards, values, valid and log-ratios of one column."""
    random = torch.Generator().manual_seed(seed)
    rewards, values, log_ratio = torch.randn(3, length + 1, 1, generator=random, dtype=torch.float64)
    valid = torch.rand(length + 1, 1, generator=random) >= ending
    valid[-1] = False
    return rewards, values, valid, log_ratio


def close(actual, expected):
    assert_close(actual.flatten().tolist(), [float(each) for each in expected], atol=1e-4, rtol=1e-4)


@given(seeds, lengths, fractions, fractions)
def test_vtrace_is_the_papers_explicit_sum(seed, length, gamma, lam):
    r, v, valid, log_ratio = trajectory(seed, length)
    rho = [min(1, math.exp(each)) for each in log_ratio.flatten().tolist()]
    expected = [
        v[s]
        + sum(
            gamma ** (t - s)
            * math.prod(lam * rho[i] for i in range(s, t))
            * rho[t]
            * (r[t] + gamma * v[t + 1] - v[t])
            for t in range(s, length)
        )
        for s in range(length + 1)
    ]
    close(vtrace(r, v, valid, log_ratio, gamma, lam).returns, expected)


@given(seeds, lengths, fractions, fractions)
def test_on_policy_vtrace_is_the_lambda_return(seed, length, gamma, lam):
    r, v, valid, log_ratio = trajectory(seed, length)

    def n_step(s, n):
        return sum(gamma**k * r[s + k] for k in range(n)) + gamma**n * v[s + n]

    expected = [
        (1 - lam) * sum(lam ** (n - 1) * n_step(s, n) for n in range(1, length - s))
        + lam ** (length - s - 1) * n_step(s, length - s)
        for s in range(length)
    ]
    targets = vtrace(r, v, valid, torch.zeros_like(log_ratio), gamma, lam)
    close(targets.returns[:-1], expected)
    close(targets.advantages[:-1], [each - value for each, value in zip(expected, v, strict=False)])


@given(seeds, lengths, fractions, fractions)
def test_gae_is_the_plain_loop(seed, length, gamma, lam):
    r, v, valid, _ = trajectory(seed, length, ending=0.25)
    expected = [0.0] * (length + 1)
    for t in reversed(range(length)):
        if valid[t]:
            expected[t] = r[t] + gamma * v[t + 1] - v[t] + gamma * lam * expected[t + 1]
    targets = gae(r, v, valid, gamma, lam)
    close(targets.advantages, expected)
    close(targets.returns - v, expected)


def both(rewards, values, valid, log_ratio):
    return [*gae(rewards, values, valid, 0.9, 0.8), *vtrace(rewards, values, valid, log_ratio, 0.9, 0.8)]


def test_nothing_leaks_across_an_episodes_end():
    rewards, values, valid, log_ratio = trajectory(0, 9)
    valid[4] = False
    before = both(rewards, values, valid, log_ratio)
    rewards[4], log_ratio[4] = math.nan, math.nan
    rewards[5:] += 100
    values[5:] -= 50
    for old, new in zip(before, both(rewards, values, valid, log_ratio), strict=True):
        assert torch.equal(old[:5], new[:5])
        assert not torch.equal(old[5:], new[5:])


def test_a_reward_on_the_last_row_gets_its_credit():
    rewards, zeros = torch.tensor([[0.0], [0.0], [1.0], [0.0]]), torch.zeros(4, 1)
    valid = torch.tensor([[True], [True], [True], [False]])
    for result in both(rewards, zeros, valid, zeros):
        close(result, [0.72**2, 0.72, 1, 0])


@pytest.mark.parametrize("own_ratio", [0.1, 1.0, 5.0])
def test_an_advantage_is_not_weighted_by_its_own_ratio(own_ratio):
    rewards, valid = torch.tensor([[2.0], [0.0]]), torch.tensor([[True], [False]])
    log_ratio = torch.full((2, 1), math.log(own_ratio))
    assert vtrace(rewards, torch.zeros(2, 1), valid, log_ratio, 0.9, 1).advantages[0] == 2
