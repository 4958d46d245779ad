"""PPO (Schulman et al. 2017): GAE and the clipped objective, on batches from the current policy."""

from torch import Tensor

from axiomrl.algorithms.parts.losses import clipped_objective
from axiomrl.algorithms.parts.on_policy import ActorCritic
from axiomrl.algorithms.parts.returns import Targets, gae
from axiomrl.config.own_settings import Uses


class PPO(ActorCritic):
    """Proximal policy optimisation: several clipped passes over each batch, while sampling waits."""

    preset = "ppo"
    synchronous = True
    standardizes_advantages = True
    uses = Uses("clip")

    def targets(self, rewards: Tensor, values: Tensor, valid: Tensor, log_ratio: Tensor) -> Targets:
        return gae(rewards, values, valid, self.settings.gamma, self.settings.gae_lambda)

    def objective(self, log_ratio: Tensor, advantages: Tensor) -> Tensor:
        return clipped_objective(log_ratio, advantages, self.settings.clip)
