"""Which rows of a replay reach a gradient step, with what rewards and what importance weights."""

import pytest
import torch
from torch.testing import assert_close

from axiomrl.algorithms.dqn import DQN
from tests.algorithms.spies import joined, spy_on
from tests.batches import acted_batch, make_algorithm

ALPHA, FIRST_BETA = 0.6, 0.4  # of proportional prioritisation (Schaul et al. 2016, section 4)
BLOCK = 16  # the most minibatches that are drawn before priorities change
ERRORS = torch.tensor([1.0, -2, 4, -8, 16, 1, 3, -30])
PRIORITIES = ERRORS.abs() ** ALPHA
SETTINGS = {"hidden": 8, "learning_starts": 0, "replay_size": 100, "batch_size": 512, "replay_ratio": 5}


def numbered_episode(policy, first=0):
    """Eight steps and their end. Each row's observation is its number."""
    batch = acted_batch(policy, rollout=8, columns=1, ending=0) | {"column": torch.zeros(1, 1).long()}
    batch["observation"][:] = first + torch.arange(9.0).view(9, 1, 1)
    batch["final"][-1] = batch["terminated"][-1] = True
    return batch


def numbers_in(batch):
    return batch.rows["observation"][:, 0].long()


def assert_drawn_in_proportion(batch, priorities):
    """To within five standard deviations of each row's count."""
    counts = numbers_in(batch).bincount()
    counts, expected = counts[counts > 0], len(batch.reward) * priorities / priorities.sum()
    assert ((counts - expected).abs() < 5 * expected.sqrt()).all(), (counts, expected)


@pytest.fixture
def minibatches(monkeypatch):
    """Those that DQN learns from, which reports ERRORS in place of its own."""
    learn = DQN.learn

    def with_known_errors(self, batch):
        learn(self, batch)
        return ERRORS[numbers_in(batch) % len(ERRORS)]

    monkeypatch.setattr(DQN, "learn", with_known_errors)
    return spy_on("dqn", monkeypatch)


def trained_on_one_episode(progress=0, **settings):
    algorithm = make_algorithm("dqn", **SETTINGS | settings)
    algorithm.update(numbered_episode(algorithm.policy), progress)
    return algorithm


def test_without_priorities_rows_are_drawn_and_weighed_alike(minibatches):
    trained_on_one_episode()
    assert len(minibatches) == 8 * 5
    assert_drawn_in_proportion(joined(minibatches), torch.ones(8))
    assert (joined(minibatches).weight == 1).all()


def test_rows_are_drawn_by_a_power_of_their_last_error(minibatches):
    """Eq. 1."""
    trained_on_one_episode(prioritized=True)
    assert_drawn_in_proportion(minibatches[0], torch.ones(8))
    assert_drawn_in_proportion(joined(minibatches[BLOCK:]), PRIORITIES)


@pytest.mark.parametrize("progress", [0, 0.5, 1])
def test_importance_weights_undo_the_priorities_more_as_the_run_goes_on(minibatches, progress):
    """Section 3.4."""
    trained_on_one_episode(progress, prioritized=True)
    beta = FIRST_BETA + (1 - FIRST_BETA) * progress
    weights = (len(PRIORITIES) * PRIORITIES / PRIORITIES.sum()) ** -beta
    later = joined(minibatches[BLOCK:])
    assert (minibatches[0].weight == 1).all()
    assert_close(later.weight, (weights / weights.max())[numbers_in(later)], atol=0, rtol=2e-3)


def test_new_rows_have_the_highest_priority_so_far(minibatches):
    """Algorithm 1, line 6."""
    algorithm = trained_on_one_episode(prioritized=True)
    minibatches.clear()
    algorithm.update(numbered_episode(algorithm.policy, first=16), progress=1)
    first = minibatches[0]
    new = first.weight[numbers_in(first) >= 16]
    assert len(new) > len(first.weight) / 2
    assert_close(new, (PRIORITIES.min() / PRIORITIES.max()).expand_as(new), atol=0, rtol=2e-3)


@pytest.mark.parametrize(
    ("reward_clip", "learned"), [(None, [5, -3, 0.5, 2, 2, -9, -1, 7]), (2, [2, -2, 0.5, 2, 2, -2, -1, 2])]
)
def test_each_reward_is_clipped_before_the_sum_over_n_steps(minibatches, reward_clip, learned):
    algorithm = make_algorithm("dqn", **SETTINGS, reward_clip=reward_clip, n_step=2, gamma=0.5)
    episode = numbered_episode(algorithm.policy)
    episode["reward"][:8, 0] = torch.tensor([5, -3, 0.5, 2, 2, -9, -1, 7])
    algorithm.update(episode, progress=0)
    drawn = joined(minibatches)
    sums = torch.tensor([now + 0.5 * then for now, then in zip(learned, [*learned[1:], 0], strict=True)])
    assert_close(drawn.reward, sums[numbers_in(drawn)])
    assert_close(drawn.discount, 0.25 * (numbers_in(drawn) < 6))
