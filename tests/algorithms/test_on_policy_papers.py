"""A2C, APPO and MAPPO make the update of their papers. test_single_files.py has PPO and IMPALA."""

from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.distributions import Categorical

from axiomrl import Config
from axiomrl.algorithms.mappo import MAPPO
from axiomrl.config.own_settings import fixed_settings
from tests.algorithms.plain import PLAIN, adam, assert_same, descend, mlp, scramble, weights_in
from tests.batches import acted_batch, make_algorithm, make_policy

GAMMA, LAMBDA, CLIP, VALUE_WEIGHT, ENTROPY_WEIGHT = 0.9, 0.8, 0.2, 0.7, 0.05
SETTINGS = PLAIN | {
    "gamma": GAMMA,
    "gae_lambda": LAMBDA,
    "clip": CLIP,
    "value_weight": VALUE_WEIGHT,
    "entropy_weight": ENTROPY_WEIGHT,
    "minibatches": 1,
}


class Agent(nn.Module):
    def __init__(self, policy, critic_inputs=4):
        super().__init__()
        self.actor = mlp(4, 3, weights_in(policy.actor, policy.head))
        self.critic = mlp(critic_inputs, 1, weights_in(policy.critic, policy.value_head))

    def forward(self, batch):
        """Each row's log-probability, entropy and value."""
        choices = Categorical(logits=self.actor(batch["observation"]))
        return choices.log_prob(batch["action"].squeeze(-1)), choices.entropy(), self.value(batch).squeeze(-1)

    def value(self, batch):
        return self.critic(batch["observation"])


class CentralAgent(Agent):
    """Its critic also sees the global state, and adds a term from the actor's features."""

    def __init__(self, policy):
        super().__init__(policy, critic_inputs=8)
        self.own_value = nn.Linear(16, 1)
        self.own_value.load_state_dict(policy.own_value_head.state_dict())

    def value(self, batch):
        everything = torch.cat([batch["observation"], batch["global_state"]], -1)
        return self.critic(everything) + self.own_value(self.actor[:-1](batch["observation"]))


def td_error_sums(batch, values, ratios):
    """For each valid row, the sum of the TD errors from there to the end of its episode or trajectory.

    Each is discounted by gamma lambda a step, and by the ratios of the later actions up to its own.
    """
    sums = []
    for start, column in batch["valid"].nonzero().tolist():
        total, share, row = 0, 1, start
        while batch["valid"][row, column]:
            following = 0 if batch["terminated"][row + 1, column] else values[row + 1, column]
            total += share * (batch["reward"][row, column] + GAMMA * following - values[row, column])
            row += 1
            share *= GAMMA * LAMBDA * ratios[row, column]
        sums.append(total)
    return torch.stack(sums)


def gae(batch, log_prob, values):
    """Returns and advantages (Schulman et al. 2016, eq. 16)."""
    advantages = td_error_sums(batch, values, torch.ones_like(values))
    return values[batch["valid"]] + advantages, advantages


def vtrace(batch, log_prob, values):
    """Espeholt et al. 2018, eq. 1 and remark 2. An advantage leaves its own action's ratio to PPO."""
    truncated = (log_prob - batch["log_prob"]).exp().clamp(max=1)
    advantages = td_error_sums(batch, values, truncated)
    return values[batch["valid"]] + truncated[batch["valid"]] * advantages, advantages


def policy_gradient(log_prob, old_log_prob, advantages):
    """Mnih et al. 2016, section 4, with the batch's mean advantage as a further baseline."""
    return log_prob * (advantages - advantages.mean())


def clipped(log_prob, old_log_prob, advantages):
    """Schulman et al. 2017, eq. 7, on standardised advantages."""
    advantages = (advantages - advantages.mean()) / advantages.std(correction=0)
    ratio = (log_prob - old_log_prob).exp()
    return torch.minimum(ratio * advantages, ratio.clamp(1 - CLIP, 1 + CLIP) * advantages)


def assert_same_updates(library, agent, targets, objective, epochs, reward_clip=None):
    policy, optimizer = library.policy, adam(agent)
    for _ in range(3):  # Adam's first step shows only the gradient's signs
        batch = acted_batch(policy)
        batch["log_prob"] += 0.3 * torch.randn_like(batch["log_prob"])  # as if an older policy had acted
        library.update(dict(batch), progress=0)

        if reward_clip:
            batch["reward"] = batch["reward"].clamp(-reward_clip, reward_clip)
        with torch.no_grad():
            log_prob, _, values = agent(batch)
            returns, advantages = targets(batch, log_prob, values)
        for _ in range(epochs):
            log_prob, entropy, values = (each[batch["valid"]] for each in agent(batch))
            gain = objective(log_prob, batch["log_prob"][batch["valid"]], advantages)
            value_loss = 0.5 * (values - returns) ** 2
            descend(optimizer, (VALUE_WEIGHT * value_loss - gain - ENTROPY_WEIGHT * entropy).mean())

        assert_same(weights_in(policy.actor, policy.head), weights_in(agent.actor))
        assert_same(weights_in(policy.critic, policy.value_head), weights_in(agent.critic))


@pytest.mark.parametrize("reward_clip", [None, 0.5])
def test_a2c_follows_the_policy_gradient_with_gae(reward_clip):
    library = make_algorithm("a2c", **SETTINGS, epochs=1, reward_clip=reward_clip)
    scramble(library.policy)
    assert_same_updates(library, Agent(library.policy), gae, policy_gradient, 1, reward_clip)


@pytest.mark.parametrize("epochs", [1, 3])
def test_appo_clips_the_ratio_on_vtrace_targets(epochs):
    library = make_algorithm("appo", **SETTINGS, epochs=epochs)
    scramble(library.policy)
    assert_same_updates(library, Agent(library.policy), vtrace, clipped, epochs)


def test_mappo_is_ppo_whose_critic_alone_sees_the_global_state():
    def with_global_state(layout, settings):
        (own,) = layout.observations
        return MAPPO.network(replace(layout, observations=(own, replace(own, root="global_state"))), settings)

    settings = SETTINGS | fixed_settings(MAPPO) | {"epochs": 2}
    policy = make_policy(network=with_global_state, **settings)
    library = MAPPO(policy, Config(algo="mappo", **settings))
    scramble(policy)
    agent = CentralAgent(policy)
    assert_same_updates(library, agent, gae, clipped, epochs=2)
    assert_same(weights_in(policy.own_value_head), weights_in(agent.own_value))
