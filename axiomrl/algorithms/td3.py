"""TD3 (Fujimoto et al. 2018): twin critics, a delayed actor, and noise on the target's action."""

from typing import ClassVar

import torch
from torch import Tensor

from axiomrl.algorithms.parts.deterministic_actor import DeterministicActor
from axiomrl.algorithms.parts.from_replay import Minibatch
from axiomrl.config.own_settings import Setting


class TD3(DeterministicActor):
    """A deterministic actor with twin critics, noise on the target's actions, and delayed actor steps."""

    preset: ClassVar[str | tuple[str, ...]] = "td3"
    scales_rewards = True
    target_noise = Setting(0.2, "The std of the noise on the target policy's action.", low=0, tunable=True)
    target_noise_clip = Setting(0.5, "Clip the target policy's noise to this size.", low=0, tunable=True)
    actor_delay = Setting(2, "Steps of the critics for each step of the actor.", low=1, high=64)

    @property
    def steps_per_cycle(self) -> int:
        return self.actor_delay

    def learn(self, batch: Minibatch) -> Tensor:
        critics = self.policy.critics
        with torch.no_grad():
            next_parts = self.policy.prepare(batch.next_rows)
            limit = self.target_noise_clip
            noise = (self.target_noise * torch.randn_like(batch.action)).clamp(-limit, limit)
            action = self.target_actor(next_parts) + noise
            next_features = self.target.trunk(next_parts)
        parts = self.policy.prepare(batch.rows)
        features = critics.trunk(parts)
        errors = self.fit(batch, features, next_features, action.clamp(-1, 1))

        if self.gradient_steps % self.actor_delay == 0:
            policy_loss = -self.worth(critics.judge(features, self.actor(parts))).mean()
            self.descend(self.actor_optimizer, policy_loss, policy_loss=policy_loss)
            self.move_targets()
        return errors

    def fit(self, batch: Minibatch, features: Tensor, next_features: Tensor, next_action: Tensor) -> Tensor:
        """Makes a step of the critics. Returns their errors [N]."""
        target = batch.reward + batch.discount * self.target(next_features, next_action).amin(0)
        return self.fit_critics(self.critic_optimizer, batch, features, target)

    def worth(self, values: Tensor) -> Tensor:
        """What the actor maximises, of the critics' values [2, N]."""
        return values[0]
