"""A scale for each task's rewards, so that no task drowns the others out.

Rewards are stored as the env gave them, and divided as an algorithm takes them. The critic's own scale, in
value_scales.py, then sees tasks whose returns are all of one size.
"""

import torch
from torch import Tensor, nn

from axiomrl.device.collectives import summed
from axiomrl.device.staging import Tensors

LONGEST_HORIZON = 10_000  # steps; with gamma = 1, a task that never terminates would have no other limit


class TaskScales(nn.Module):
    """Follows the size of each task's discounted returns over the whole run.

    With rewards of mean m and variance v, and a horizon of H steps, a return has a mean square of about
    (H m)^2 + H v. The `scale` of a task is the root of that, times a factor that all tasks share. The factor
    keeps scaled rewards near 1 in size, so that no scale drifts merely because all episodes get longer.
    """

    scale: Tensor
    count: Tensor
    mean: Tensor
    size: Tensor  # the root mean square of the rewards
    ending_rate: Tensor  # the share of steps that terminate an episode
    step_share: Tensor  # of the latest batch

    def __init__(self, tasks: tuple[str, ...]) -> None:
        super().__init__()
        self._tasks = tasks
        self.register_buffer("scale", torch.ones(len(tasks)))
        for name in ("count", "mean", "size", "ending_rate", "step_share"):
            self.register_buffer(name, torch.zeros(len(tasks)))

    def forward(self, rewards: Tensor, tasks: Tensor) -> Tensor:
        return rewards / self.scale[tasks]

    def restore(self, values: Tensor, tasks: Tensor) -> Tensor:
        return values * self.scale[tasks]

    @torch.no_grad()
    def observe(
        self, rewards: Tensor, tasks: Tensor, valid: Tensor, terminated: Tensor, gamma: float | Tensor
    ) -> None:
        """Takes in trajectories [T + 1, B], under the conventions of returns.py."""
        rewards = rewards.where(valid, 0).double().nan_to_num(0, 0, 0)
        terms = torch.stack([valid.double(), rewards, rewards.square(), terminated.roll(-1, 0).double()])
        is_of_task = tasks.reshape(-1, 1) == torch.arange(len(self._tasks), device=tasks.device)
        (sums,) = summed((terms * valid).flatten(1) @ is_of_task.double())
        added, total, squares, endings = sums

        earlier = self.count.double()
        count = (earlier + added).clamp(min=1)
        mean = (earlier * self.mean + total) / count
        size = ((earlier * self.size.double().square() + squares) / count).sqrt()
        ending_rate = (earlier * self.ending_rate + endings) / count
        self.count.copy_(earlier + added)
        self.mean.copy_(mean)
        self.size.copy_(size)
        self.ending_rate.copy_(ending_rate)
        self.step_share.copy_(added / added.sum().clamp(min=1))

        has_rewards = self.size > 0
        horizon = 1 / (1 - gamma * (1 - ending_rate)).clamp(min=1 / LONGEST_HORIZON)
        steadiness = (mean / size).square()  # 1 for a constant reward, and near 0 for a rare one
        log_growth = 0.5 * (horizon * (1 + (horizon - 1) * steadiness)).log().where(has_rewards, 0)
        shared = log_growth.sum() / has_rewards.sum().clamp(min=1)
        self.scale.copy_((size * (log_growth - shared).exp()).where(has_rewards, 1))

    def statistics(self) -> Tensors:
        """Each task's scale, and its share of the latest batch, as metrics."""
        numbers = {"reward_scale": self.scale.clone(), "step_share": self.step_share.clone()}
        return {
            f"task/{task}/{name}": value
            for name, values in numbers.items()
            for task, value in zip(self._tasks, values.unbind(), strict=True)
        }
