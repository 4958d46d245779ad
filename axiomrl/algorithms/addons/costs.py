"""Holds an episode's cost under a limit, by a PID-controlled Lagrange multiplier (Stooke et al. 2020)."""

import torch
from torch import Tensor, nn

from axiomrl.algorithms.addons.addon import Addon, with_side_advantages
from axiomrl.algorithms.addons.side_critic import SideCritic
from axiomrl.algorithms.parts.base import Algorithm
from axiomrl.device.collectives import summed
from axiomrl.envs.adapters.infos import info_field
from axiomrl.models.policy import Tensors

AIM = 0.8  # of the limit. The cost swings around what is aimed at, so the limit itself would be broken often.
LARGEST_ERROR = 3  # so that one costly batch cannot undo what was learned
LARGEST_MULTIPLIER = 100
COST_RATE = 0.3  # at which the cost of a step follows the batches
LENGTH_ROUNDS = 2  # an episode's length is averaged over about so many for each column


class EpisodeCost(nn.Module):
    """Estimates an episode's mean cost, as that of a recent step times an episode's mean length.

    The sums of whole episodes would tell of policies that are many updates old.
    """

    step_cost: Tensor
    steps: Tensor
    endings: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in ("step_cost", "steps", "endings"):
            self.register_buffer(name, torch.zeros(()))

    def forward(self, costs: Tensor, valid: Tensor, final: Tensor) -> Tensor:
        """Takes in trajectories [T + 1, B], and returns the estimate."""
        ended = (valid[:-1] & final[1:]).sum()
        columns = torch.full_like(self.steps, valid.shape[1])
        cost, steps, endings, columns = summed(
            costs.where(valid, 0).sum(), valid.sum().float(), ended.float(), columns
        )
        rate = torch.where(self.steps > 0, COST_RATE, 1) * (steps > 0)
        self.step_cost.lerp_(cost / steps.clamp(min=1), rate)
        kept = 1 - (endings / (LENGTH_ROUNDS * columns)).clamp(max=COST_RATE)
        # Until each column has ended an episode, the steps so far are the least that one lasts.
        self.steps.add_(steps).mul_(kept.where(self.endings > columns, 1))
        self.endings.add_(endings).mul_(kept.where(self.endings - endings > columns, 1))
        return self.step_cost * self.steps / self.endings.maximum(columns)


class Multiplier(nn.Module):
    """The paper's algorithm 2. Its error is relative to the limit, so its gains suit any unit of cost."""

    integral: Tensor
    last_error: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("integral", torch.zeros(()))
        self.register_buffer("last_error", torch.zeros(()))

    def forward(self, cost: Tensor, aim: float, gains: tuple[float, ...]) -> Tensor:
        """Takes one update's cost, and returns the multiplier."""
        proportional, integral, derivative = gains
        error = ((cost - aim) / aim).nan_to_num(0).clamp(-1, LARGEST_ERROR)
        rise = (error - self.last_error).clamp(min=0)
        self.last_error.copy_(error)
        self.integral.add_(error, alpha=integral).clamp_(0, LARGEST_MULTIPLIER)
        return (proportional * error + self.integral + derivative * rise).clamp(0, LARGEST_MULTIPLIER)


class CostLimit(Addon):
    """Takes the cost's advantages, times the multiplier, from the reward's."""

    def __init__(self, algorithm: Algorithm) -> None:
        self._algorithm = algorithm
        self.critic = SideCritic(algorithm, "cost_value_loss")
        self.episode_cost = EpisodeCost()
        self.multiplier = Multiplier()
        self.network = nn.ModuleList([self.critic, self.episode_cost, self.multiplier]).to(algorithm.device)
        self.optimizers = [self.critic.optimizer]

    def prepared(self, batch: Tensors) -> Tensors:
        settings = self._algorithm.settings
        assert settings.cost_key and settings.cost_limit is not None
        costs = batch[info_field(settings.cost_key)]
        cost = self.episode_cost(costs, batch["valid"], batch["final"])
        multiplier = self.multiplier(cost, AIM * settings.cost_limit, settings.cost_gains)
        self._algorithm.measure(estimated_cost=cost, cost_multiplier=multiplier)
        return with_side_advantages(batch, -multiplier * self.critic.advantages(batch, costs))
