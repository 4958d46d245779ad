"""DDPG (Lillicrap et al. 2016): TD3 with one critic, no delay of the actor, and no noise on the target."""

import torch
from torch import Tensor

from axiomrl.algorithms.parts.deterministic_actor import DeterministicActor
from axiomrl.algorithms.parts.from_replay import Minibatch
from axiomrl.config.settings import ModelSettings
from axiomrl.models.action_values import DeterministicPolicy, TwinCritics


class OneCriticPolicy(DeterministicPolicy):
    kind = "one-critic"
    acts_as_its_base = True

    def make_critics(self, settings: ModelSettings) -> TwinCritics:
        return TwinCritics(self, settings, count=1)


class DDPG(DeterministicActor):
    """A deterministic actor that climbs one critic."""

    preset = "td3"
    network = OneCriticPolicy
    scales_rewards = True

    def learn(self, batch: Minibatch) -> Tensor:
        critics = self.policy.critics
        with torch.no_grad():
            next_parts = self.policy.prepare(batch.next_rows)
            (next_value,) = self.target(self.target.trunk(next_parts), self.target_actor(next_parts))
            target = batch.reward + batch.discount * next_value
        parts = self.policy.prepare(batch.rows)
        features = critics.trunk(parts)
        errors = self.fit_critics(self.critic_optimizer, batch, features, target)
        policy_loss = -critics.judge(features, self.actor(parts)).mean()
        self.descend(self.actor_optimizer, policy_loss, policy_loss=policy_loss)
        self.move_targets()
        return errors
