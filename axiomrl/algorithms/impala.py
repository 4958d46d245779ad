"""IMPALA (Espeholt et al. 2018): V-trace targets and an importance-weighted policy gradient."""

from torch import Tensor

from axiomrl.algorithms.parts.losses import truncated_objective
from axiomrl.algorithms.parts.on_policy import ActorCritic
from axiomrl.algorithms.parts.returns import Targets, vtrace


class IMPALA(ActorCritic):
    """The policy gradient with truncated importance weights. It samples while it learns."""

    preset = "impala"
    synchronous = False

    def targets(self, rewards: Tensor, values: Tensor, valid: Tensor, log_ratio: Tensor) -> Targets:
        return vtrace(rewards, values, valid, log_ratio, self.settings.gamma, self.settings.gae_lambda)

    def objective(self, log_ratio: Tensor, advantages: Tensor) -> Tensor:
        return truncated_objective(log_ratio, advantages)
