"""Soft actor-critic, with a temperature that is tuned as it goes (Haarnoja et al. 2018)."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from axiomrl.algorithms.parts.base import Algorithm
from axiomrl.algorithms.parts.from_replay import Minibatch
from axiomrl.algorithms.parts.off_policy import OffPolicy, needs_bounded_box
from axiomrl.config.own_settings import Uses
from axiomrl.config.settings import Config
from axiomrl.envs.spaces.layout import Layout
from axiomrl.models.action_values import SquashedPolicy
from axiomrl.models.policy import Tensors

WARM_TEMPERATURE = 0.02  # for an actor that is trained already, which a high one would turn into noise


class SoftSteps(Algorithm):
    """The steps of an actor that maximises value and entropy, at a temperature that is tuned to a target."""

    first_temperature = 1.0

    @property
    def target_entropy(self) -> float:
        """The entropy that the temperature aims at, for each element of an action."""
        return -1

    def learning_features(self, parts: Tensors) -> Tensor:
        """The actor's features in its own gradient step."""
        return self.policy.actor(parts)

    def make_optimizers(self, momentum: float = 0.9) -> None:
        """Makes the temperature too, which shares the actor's optimizer."""
        first = min(self.first_temperature, WARM_TEMPERATURE if self.settings.actor_warmup else math.inf)
        self.log_temperature = self.own(nn.ParameterList([torch.tensor(math.log(first))]))
        actor = (self.policy.actor, self.policy.head, self.log_temperature)
        self.critic_optimizer = self.optimizer_of(self.policy.critics, momentum=momentum)
        self.actor_optimizer = self.optimizer_of(*actor, momentum=momentum)
        self.actor_optimizer.warmup = self.settings.actor_warmup

    def improve_actor(self, parts: Tensors, temperature: Tensor, critics: Callable[[Tensor], Tensor]) -> None:
        """Makes a step of the actor and the temperature. `critics` gives the values [2, N] of actions."""
        action, log_prob = self.policy.head.sample(self.learning_features(parts))
        entropy = -log_prob.mean()
        policy_loss = -temperature * entropy - critics(action).amin(0).mean()
        excess = entropy.detach() - self.target_entropy * action.shape[1]
        temperature_loss = self.log_temperature[0] * excess
        statistics = {"policy_loss": policy_loss, "entropy": entropy, "temperature": temperature}
        self.descend(self.actor_optimizer, policy_loss + temperature_loss, **statistics)


class SoftActor(OffPolicy, SoftSteps):
    """Such an actor, which learns from a replay."""

    uses = Uses("actor_warmup")

    @classmethod
    def refusal(cls, layout: Layout, settings: Config) -> str:
        return needs_bounded_box(layout, settings.simulator) or super().refusal(layout, settings)


class SAC(SoftActor):
    """Soft actor-critic, with twin critics and a temperature that is tuned to an entropy target."""

    preset = "sac"
    network = SquashedPolicy
    scales_rewards = True
    uses = Uses("rnn", "target_rate")

    def __init__(self, policy: SquashedPolicy, settings: Config) -> None:
        super().__init__(policy, settings)
        self.target = self.target_of(policy.critics)
        self.make_optimizers()

    def learn(self, batch: Minibatch) -> Tensor:
        policy = self.policy
        with torch.no_grad():
            temperature = self.log_temperature[0].exp()
            next_parts = policy.prepare(batch.next_rows)
            action, log_prob = policy.head.sample(policy.actor(next_parts))
            soft_value = self.target(self.target.trunk(next_parts), action).amin(0) - temperature * log_prob
            target = batch.reward + batch.discount * soft_value
        parts = policy.prepare(batch.rows)
        features = policy.critics.trunk(parts)
        errors = self.fit_critics(self.critic_optimizer, batch, features, target)
        self.improve_actor(parts, temperature, lambda action: policy.critics.judge(features, action))
        self.move_targets()
        return errors
