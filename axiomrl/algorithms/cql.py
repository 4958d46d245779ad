"""Conservative Q-learning (Kumar et al. 2020): values are pushed down where the dataset did not act."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from axiomrl.algorithms.parts.from_replay import Minibatch
from axiomrl.algorithms.parts.off_policy import needs_bounded_box
from axiomrl.algorithms.parts.offline import Offline
from axiomrl.algorithms.parts.q_learning import needs_one_choice
from axiomrl.algorithms.sac import SoftSteps
from axiomrl.config.own_settings import Setting, Uses
from axiomrl.config.settings import Config
from axiomrl.envs.spaces.layout import Layout
from axiomrl.envs.spaces.observations import MASK_KEY
from axiomrl.models.action_values import QPolicy, SquashedPolicy
from axiomrl.models.constants import FORBIDDEN_LOGIT
from axiomrl.models.heads.explorers import best_allowed
from axiomrl.models.policy import Policy, Tensors


class CQL(Offline, SoftSteps):
    """DQN or SAC on a dataset, with the penalty of the paper's equation 4. Each can go on from it."""

    policy: Any
    preset = "cql"
    network = SquashedPolicy
    uses = Uses("target_rate")
    conservatism = Setting(1.0, "The weight of CQL's penalty, in typical rewards.", low=0, tunable=True)
    action_samples = Setting(
        4, "How many Box actions to draw from each of three distributions for the penalty.", low=1, high=1000
    )

    def __init__(self, policy: QPolicy | SquashedPolicy, settings: Config) -> None:
        super().__init__(policy, settings)
        policy.head.exploration.zero_()
        if isinstance(policy, QPolicy):
            self.critics: Any = nn.Sequential(policy.actor, policy.head)
            self.critic_optimizer = self.optimizer_of(self.critics)
        else:
            self.critics = policy.critics
            self.make_optimizers()
        self.target = self.target_of(self.critics)

    @classmethod
    def network_for(cls, layout: Layout) -> type[Policy]:
        return QPolicy if layout.actions.choice_sizes else cls.network

    @classmethod
    def refusal(cls, layout: Layout, settings: Config) -> str:
        if layout.actions.choice_sizes:
            return "needs one Discrete action, or Box actions; try --algo bc" * bool(needs_one_choice(layout))
        return needs_bounded_box(layout)

    def survey(self) -> Minibatch:
        """Values are learned in units of a usual reward, so that one --conservatism suits any task."""
        sample = super().survey()
        unit = self.policy.reward_unit
        if not unit.count:  # and otherwise the values of --init-from are in its unit
            unit.rescale(torch.as_tensor(sample.reward), torch.as_tensor(sample.weight))
        return sample

    def learn(self, batch: Minibatch) -> Tensor:
        policy = self.policy
        parts, next_parts = policy.prepare(batch.rows), policy.prepare(batch.next_rows)
        values_of = self._values_of_choices if isinstance(policy, QPolicy) else self._values_of_boxes
        values, soft_maximum, next_value = values_of(batch, parts, next_parts)
        target = policy.reward_unit(batch.reward) + batch.discount * next_value
        errors, penalty = values - target, soft_maximum - values
        loss = (batch.weight * (0.5 * errors.square() + self.conservatism * penalty)).mean()
        value = policy.reward_unit.restore(target.mean())
        self.descend(self.critic_optimizer, loss, value_loss=loss, value=value, penalty=penalty.mean())
        if not isinstance(policy, QPolicy):
            features = self.critics.trunk(parts)
            temperature = self.log_temperature[0].detach().exp()
            self.improve_actor(parts, temperature, lambda action: self.critics.judge(features, action))
        self.move_targets()
        return errors.detach().abs().mean(0)

    def _values_of_choices(self, batch: Minibatch, parts: Tensors, next_parts: Tensors) -> tuple[Tensor, ...]:
        """The taken actions' values [1, N], the log-sum-exp of the legal ones', and the next values [N]."""
        with torch.no_grad():
            best = best_allowed(self.critics(next_parts), batch.next_rows.get(MASK_KEY))
            next_value = self.target(next_parts).gather(1, best).squeeze(1)
        values = self.critics(parts)
        legal = (
            values.masked_fill(~batch.rows[MASK_KEY], FORBIDDEN_LOGIT) if MASK_KEY in batch.rows else values
        )
        return values.gather(1, batch.action.long()).t(), _log_sum_exp(legal, 1), next_value

    def _values_of_boxes(self, batch: Minibatch, parts: Tensors, next_parts: Tensors) -> tuple[Tensor, ...]:
        """As for choices, but [2, N] for twin critics, and by importance sampling (appendix F)."""
        policy, count, size = self.policy, self.action_samples, batch.action.shape[1]
        with torch.no_grad():
            own, ahead = policy.actor(parts), policy.actor(next_parts)
            next_value = self.target(self.target.trunk(next_parts), policy.head(ahead)).amin(0)
            drawn, log_prob = policy.head.sample(torch.cat([own, ahead]).repeat(count, 1))
            uniform = batch.action.new_empty(count * len(own), size).uniform_(-1, 1)
            log_prob = nn.functional.pad(log_prob, (0, len(uniform)), value=-size * math.log(2))
        features = self.critics.trunk(parts).repeat(1 + 3 * count, 1)
        values = self.critics(features, torch.cat([batch.action, drawn, uniform])).view(2, -1, len(own))
        weighted = values[:, 1:] - log_prob.view(-1, len(own))
        return values[:, 0], _log_sum_exp(weighted, 1) - math.log(3 * count), next_value


def _log_sum_exp(values: Tensor, axis: int) -> Tensor:
    """As `torch.logsumexp`, but of operations that the compiler has."""
    highest = values.detach().amax(axis, keepdim=True)
    return (values - highest).exp().sum(axis).log() + highest.squeeze(axis)
