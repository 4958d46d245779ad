"""Soft actor-critic, with a temperature that is tuned as it goes (Haarnoja et al. 2018)."""

import torch
from torch import Tensor, nn

from axiomrl.algorithms.parts.from_replay import Minibatch
from axiomrl.algorithms.parts.off_policy import OffPolicy, needs_bounded_box
from axiomrl.config.settings import Config
from axiomrl.envs.spaces.layout import Layout
from axiomrl.models.action_values import SquashedPolicy


class SAC(OffPolicy):
    """Soft actor-critic, with twin critics and a temperature that is tuned to an entropy target."""

    preset, network = "sac", SquashedPolicy
    scales_rewards = True

    def __init__(self, policy: SquashedPolicy, settings: Config) -> None:
        super().__init__(policy, settings)
        self.target = self.target_of(policy.critics)
        self.log_temperature = self.own(nn.ParameterList([torch.zeros(())]))
        self.critic_optimizer = self.optimizer_of(policy.critics)
        self.actor_optimizer = self.optimizer_of(policy.actor, policy.head, self.log_temperature)

    @classmethod
    def refusal(cls, layout: Layout, settings: Config) -> str:
        return needs_bounded_box(layout, settings.simulator) or super().refusal(layout, settings)

    def learn(self, batch: Minibatch) -> Tensor:
        policy, critics, log_temperature = self.policy, self.policy.critics, self.log_temperature[0]
        with torch.no_grad():
            temperature, next_parts = log_temperature.exp(), policy.prepare(batch.next_rows)
            action, log_prob = policy.head.sample(policy.actor(next_parts))
            soft_value = self.target(self.target.trunk(next_parts), action).amin(0) - temperature * log_prob
            target = batch.reward + batch.discount * soft_value
        parts = policy.prepare(batch.rows)
        features = critics.trunk(parts)
        errors = self.fit_critics(self.critic_optimizer, batch, features, target)

        action, log_prob = policy.head.sample(policy.actor(parts))
        entropy = -log_prob.mean()
        policy_loss = -temperature * entropy - critics.judge(features, action).amin(0).mean()
        # It falls while the entropy is above its target, which is -1 for each element of an action.
        temperature_loss = log_temperature * (entropy.detach() + action.shape[1])
        statistics = {"policy_loss": policy_loss, "entropy": entropy, "temperature": temperature}
        self.descend(self.actor_optimizer, policy_loss + temperature_loss, **statistics)
        self.move_targets()
        return errors
