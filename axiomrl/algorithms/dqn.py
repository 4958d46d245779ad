"""DQN (Mnih et al. 2015), with double Q-learning (van Hasselt et al. 2016) and a dueling head."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from axiomrl.algorithms import Config, Minibatch, OffPolicy, Uses, epsilon, has_no_critic, needs_one_choice
from axiomrl.models import MASK_KEY, Layout, QPolicy, best_allowed


class DQN(OffPolicy):
    """Double, dueling DQN with n-step returns and an epsilon-greedy policy."""

    preset: ClassVar[str | tuple[str, ...]] = "dqn"
    network = QPolicy
    scales_rewards = True
    uses = Uses("rnn", "target_rate", "exploration_share", "final_exploration")

    def __init__(self, policy: QPolicy, settings: Config) -> None:
        super().__init__(policy, settings)
        self.values = nn.Sequential(policy.actor, policy.head)
        self.target = self.target_of(self.values)
        self.optimizer = self.optimizer_of(self.values)

    @classmethod
    def refusal(cls, layout: Layout, settings: Config) -> str:
        return needs_one_choice(layout) or has_no_critic(settings) or super().refusal(layout, settings)

    def exploration(self, progress: float) -> float:
        return epsilon(self.settings, progress)

    def learn(self, batch: Minibatch) -> Tensor:
        with torch.no_grad():
            next_parts = self.policy.prepare(batch.next_rows)
            best = best_allowed(self.values(next_parts), batch.next_rows.get(MASK_KEY))
            target = batch.reward + batch.discount * self.target(next_parts).gather(1, best).squeeze(1)
        value = self.values(self.policy.prepare(batch.rows)).gather(1, batch.action.long()).squeeze(1)
        # Only the squared error is least at the mean. Huber's discounts a rare large reward.
        loss = (batch.weight * 0.5 * (value - target).square()).mean()
        self.descend(self.optimizer, loss, value_loss=loss, value=target.mean())
        self.move_targets()
        return value.detach() - target
