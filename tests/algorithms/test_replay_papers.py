"""TD3, IQL and BC make the update of their papers. test_single_files.py has DQN and SAC."""

import pytest
import torch
from torch import nn
from torch.distributions import Categorical, Normal
from torch.testing import assert_close

from axiomrl.algorithms.parts.from_replay import Minibatch
from tests.algorithms.plain import (
    BOX,
    PLAIN,
    ROWS,
    action_values,
    adam,
    assert_same,
    descend,
    mlp,
    polyak,
    random_minibatch,
    scramble,
    twin_mlps,
    twin_weights,
    weights_in,
)
from tests.batches import CHOICE, make_algorithm


class GaussianActor(nn.Module):
    def __init__(self, policy):
        super().__init__()
        self.mean = mlp(4, 2, weights_in(policy.actor, policy.head.gaussian.mean))
        self.log_std = nn.Parameter(policy.head.gaussian.log_std.detach().clone())

    def forward(self, observation, action):
        return Normal(self.mean(observation), self.log_std.exp()).log_prob(action).sum(1)

    def assert_same_as(self, policy):
        assert_same(weights_in(policy.actor, policy.head.gaussian.mean), weights_in(self.mean))
        assert_same(policy.head.gaussian.log_std, self.log_std)


class CategoricalActor(nn.Module):
    def __init__(self, policy):
        super().__init__()
        self.logits = mlp(4, 3, weights_in(policy.actor, policy.head))

    def forward(self, observation, action):
        return Categorical(logits=self.logits(observation)).log_prob(action.squeeze(1))

    def assert_same_as(self, policy):
        assert_same(weights_in(policy.actor, policy.head), weights_in(self.logits))


def test_td3_takes_the_lower_critic_at_a_noisy_action_and_delays_its_actor():
    """Fujimoto et al. 2018, algorithm 1, with its sigma of 0.2, c of 0.5 and d of 2."""
    library = make_algorithm("td3", actions=BOX, **PLAIN)
    scramble(library.policy, library.target_actor, library.target)
    actor, target_actor = (mlp(4, 2, weights_in(each)) for each in (library.actor, library.target_actor))
    critics, targets = twin_mlps(library.policy.critics), twin_mlps(library.target)
    actor_optimizer, critic_optimizer = adam(actor), adam(critics)
    clipped_noises = clipped_actions = 0

    for step in range(1, 9):
        batch = random_minibatch(BOX)
        with torch.random.fork_rng([]):  # so that both draw the same noise
            errors = library.learn(batch)

        seen, following = batch.rows["observation"], batch.next_rows["observation"]
        with torch.no_grad():
            noise = 0.2 * torch.randn(ROWS, 2)
            action = target_actor(following).tanh() + noise.clamp(-0.5, 0.5)
            lower = torch.minimum(*action_values(targets, following, action.clamp(-1, 1)))
            expected = batch.reward + batch.discount * lower
        first, second = (value - expected for value in action_values(critics, seen, batch.action))
        descend(critic_optimizer, (batch.weight * (first**2 + second**2) / 2).mean())
        if step % 2 == 0:
            descend(actor_optimizer, -action_values(critics, seen, actor(seen).tanh())[0].mean())
            polyak(target_actor, actor)
            polyak(targets, critics)

        assert_close(errors, (first.abs() + second.abs()) / 2, atol=1e-4, rtol=0)
        assert_same(twin_weights(library.policy.critics), weights_in(critics))
        assert_same(twin_weights(library.target), weights_in(targets))
        assert_same(weights_in(library.actor), weights_in(actor))
        assert_same(weights_in(library.target_actor), weights_in(target_actor))
        clipped_noises += (noise.abs() > 0.5).sum()
        clipped_actions += (action.abs() > 1).sum()
    assert clipped_noises and clipped_actions


def test_iql_bootstraps_from_an_expectile_and_clones_by_advantage():
    """Kostrikov et al. 2022, eqs. 5 to 7, with weights of at most 100. The three steps are taken at once."""
    expectile, beta, usual_reward = 0.8, 6, 2
    library = make_algorithm("iql", actions=BOX, **PLAIN, expectile=expectile, advantage_scale=beta)
    policy = library.policy
    scramble(policy, library.critics, library.target)
    policy.returns.std.fill_(usual_reward)  # the unit of all values
    actor, value = GaussianActor(policy), mlp(4, 1, weights_in(policy.critic, policy.value_head))
    critics, targets = twin_mlps(library.critics), twin_mlps(library.target)
    actor_optimizer, value_optimizer, critic_optimizer = adam(actor), adam(value), adam(critics)
    capped = 0

    for _ in range(4):
        batch = random_minibatch(BOX)
        errors = library.learn(batch)

        seen, following = batch.rows["observation"], batch.next_rows["observation"]
        with torch.no_grad():
            expected = batch.reward / usual_reward + batch.discount * value(following).squeeze(1)
            lower = torch.minimum(*action_values(targets, seen, batch.action))
        advantage = lower - value(seen).squeeze(1)
        asymmetric = (expectile - (advantage < 0).float()).abs() * advantage**2
        descend(value_optimizer, (batch.weight * asymmetric).mean())
        first, second = (each - expected for each in action_values(critics, seen, batch.action))
        descend(critic_optimizer, (batch.weight * (first**2 + second**2)).mean())
        preference = (beta * advantage.detach()).exp().clamp(max=100)
        descend(actor_optimizer, -(batch.weight * preference * actor(seen, batch.action)).mean())
        polyak(targets, critics)

        assert_close(errors, (first.abs() + second.abs()) / 2, atol=1e-4, rtol=0)
        assert_same(weights_in(policy.critic, policy.value_head), weights_in(value))
        assert_same(twin_weights(library.critics), weights_in(critics))
        assert_same(twin_weights(library.target), weights_in(targets))
        actor.assert_same_as(policy)
        capped += (preference == 100).sum()
    assert capped


@pytest.mark.parametrize(("actions", "plain_actor"), [(CHOICE, CategoricalActor), (BOX, GaussianActor)])
def test_bc_maximises_the_likelihood_and_leaves_the_critic(actions, plain_actor):
    library = make_algorithm("bc", actions=actions, **PLAIN)
    policy = library.policy
    scramble(policy)
    actor, critic = plain_actor(policy), weights_in(policy.critic, policy.value_head)
    optimizer = adam(actor)
    for _ in range(4):
        batch = random_minibatch(actions)
        errors = library.learn(batch)
        log_prob = actor(batch.rows["observation"], batch.action)
        descend(optimizer, -(batch.weight * log_prob).mean())
        assert_close(errors.abs(), log_prob.abs(), atol=1e-4, rtol=0)
        actor.assert_same_as(policy)
    assert weights_in(policy.critic, policy.value_head).equal(critic)


def last_steps(actions):
    """A minibatch in which every row terminates, so that its target is its reward."""
    rows, action, reward, discount, next_rows, weight = random_minibatch(actions)
    return Minibatch(rows, action, reward, 0 * discount, next_rows, weight)


def test_dqn_weighs_each_rows_loss_and_returns_its_td_error():
    """Schaul et al. 2016, algorithm 1, lines 11 to 13."""
    library = make_algorithm("dqn", **PLAIN)
    scramble(library.policy)
    network = mlp(4, 3 + 1, weights_in(library.values))
    optimizer = adam(network)
    for _ in range(4):
        batch = last_steps(CHOICE)
        errors = library.learn(batch)
        advantages, value = network(batch.rows["observation"]).split([3, 1], 1)
        values = value + advantages - advantages.mean(1, keepdim=True)
        missed = (values.gather(1, batch.action.long()).squeeze(1) - batch.reward).abs()
        descend(optimizer, (batch.weight * missed**2 / 2).mean())
        assert_close(errors.abs(), missed, atol=1e-4, rtol=0)
        assert_same(weights_in(library.values), weights_in(network))


def test_sac_weighs_each_rows_loss_and_returns_its_td_error():
    library = make_algorithm("sac", actions=BOX, **PLAIN)
    critics = twin_mlps(library.policy.critics)
    optimizer = adam(critics)
    for _ in range(4):
        batch = last_steps(BOX)
        errors = library.learn(batch)
        values = action_values(critics, batch.rows["observation"], batch.action)
        first, second = (each - batch.reward for each in values)
        descend(optimizer, (batch.weight * (first**2 + second**2) / 2).mean())
        assert_close(errors, (first.abs() + second.abs()) / 2, atol=1e-4, rtol=0)
        assert_same(twin_weights(library.policy.critics), weights_in(critics))
