"""Implicit Q-learning (Kostrikov et al. 2022): clones the dataset's better actions, and values no others."""

import numpy as np
import torch
from torch import Tensor

from axiomrl.algorithms.parts.from_replay import Minibatch
from axiomrl.algorithms.parts.offline import Offline
from axiomrl.config.own_settings import Uses
from axiomrl.config.settings import Config
from axiomrl.envs.spaces.layout import Layout
from axiomrl.models.action_values import TwinCritics
from axiomrl.models.policy import ActorCriticPolicy

HIGHEST_WEIGHT = 100


class IQL(Offline):
    """Clones a dataset's actions, weighted by their advantages under expectile values."""

    preset = "iql"
    uses = Uses("expectile", "advantage_scale", "target_rate", "critic_hidden", critic="separate")

    def __init__(self, policy: ActorCriticPolicy, settings: Config) -> None:
        super().__init__(policy, settings)
        self.critics = self.own(TwinCritics(policy, settings))
        self.target = self.target_of(self.critics)
        self.optimizer = self.optimizer_of(policy, self.critics)

    @classmethod
    def refusal(cls, layout: Layout, settings: Config) -> str:
        if layout.actions.choice_sizes:
            return "needs Box actions, and cannot learn discrete ones; try --algo cql or bc"
        return super().refusal(layout, settings)

    def survey(self) -> Minibatch:
        """Values are learned in units of a usual reward, so that one --advantage-scale suits any task."""
        sample = super().survey()
        returns = self.policy.returns
        returns.mean.zero_()
        returns.std.fill_(float(np.sqrt(np.square(sample.reward).mean())) or 1)
        returns.count.fill_(1)  # so that a run which starts from this one keeps its values
        return sample

    def learn(self, batch: Minibatch) -> Tensor:
        policy = self.policy
        parts = policy.prepare(batch.rows)
        with torch.no_grad():
            next_value = policy.normalized_value(policy.prepare(batch.next_rows), batch.next_rows)
            target = batch.reward / policy.returns.std + batch.discount * next_value
            action_value = self.target(self.target.trunk(parts), batch.action).amin(0)
        advantage = action_value - policy.normalized_value(parts, batch.rows)
        errors = self.critics(self.critics.trunk(parts), batch.action) - target
        leaning = torch.where(advantage > 0, self.settings.expectile, 1 - self.settings.expectile)
        preference = (self.settings.advantage_scale * advantage.detach()).exp().clamp(max=HIGHEST_WEIGHT)
        losses = {
            "value_loss": leaning * advantage.square(),
            "action_value_loss": errors.square().sum(0),
            "policy_loss": -preference * policy.log_prob(parts, batch.rows, batch.action),
        }
        means = (batch.weight * torch.stack(list(losses.values()))).mean(1)
        self.descend(self.optimizer, means.sum(), **dict(zip(losses, means, strict=True)))
        self.move_targets()
        return errors.detach().abs().mean(0)
