"""A2C (Mnih et al. 2016): GAE and the plain policy gradient, on batches from the current policy."""

from torch import Tensor

from axiomrl.algorithms.parts.on_policy import ActorCritic
from axiomrl.algorithms.parts.returns import Targets, gae


class A2C(ActorCritic):
    """Advantage actor-critic: one policy-gradient pass over each batch, with GAE."""

    preset = "a2c"
    synchronous = True

    def targets(self, rewards: Tensor, values: Tensor, valid: Tensor, log_ratio: Tensor) -> Targets:
        return gae(rewards, values, valid, self.settings.gamma, self.settings.gae_lambda)

    def objective(self, log_ratio: Tensor, advantages: Tensor) -> Tensor:
        return log_ratio * advantages  # the gradient of the ratio's logarithm is that of the policy's
