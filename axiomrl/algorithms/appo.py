"""Asynchronous PPO: V-trace targets under PPO's clipped objective, whose ratio is the only one applied."""

from torch import Tensor

from axiomrl.algorithms.parts.losses import clipped_objective
from axiomrl.algorithms.parts.on_policy import ActorCritic
from axiomrl.algorithms.parts.returns import Targets, vtrace
from axiomrl.config.own_settings import Uses


class APPO(ActorCritic):
    """PPO that samples while it learns. V-trace corrects its targets for the policy's lag."""

    preset = "appo"
    synchronous = False
    standardizes_advantages = True
    uses = Uses("clip")

    def targets(self, rewards: Tensor, values: Tensor, valid: Tensor, log_ratio: Tensor) -> Targets:
        return vtrace(rewards, values, valid, log_ratio, self.settings.gamma, self.settings.gae_lambda)

    def objective(self, log_ratio: Tensor, advantages: Tensor) -> Tensor:
        return clipped_objective(log_ratio, advantages, self.settings.clip)
