"""A cheap batched torch env in the shape of a legged robot's: 48 observations, 12 actions, no host sync."""

from typing import Any

import gymnasium as gym
import torch
from torch import Tensor

JOINTS, EPISODE_STEPS = 12, 100


class Joints(gym.vector.VectorEnv):
    """Coupled joints to drive to their targets. A new policy earns about 9 an episode, of at most 100."""

    def __init__(self, num_envs: int = 1, device: str = "cpu") -> None:
        self.metadata = {"autoreset_mode": "SameStep"}
        self.num_envs, self.device = num_envs, device
        self.single_observation_space = gym.spaces.Box(-float("inf"), float("inf"), (4 * JOINTS,))
        self.single_action_space = gym.spaces.Box(-1, 1, (JOINTS,))
        self.observation_space = gym.vector.utils.batch_space(self.single_observation_space, num_envs)
        self.action_space = gym.vector.utils.batch_space(self.single_action_space, num_envs)
        mixing = torch.randn(JOINTS, JOINTS, generator=torch.Generator().manual_seed(0))
        self.mixing = torch.linalg.qr(mixing)[0].to(device)
        self.state = torch.zeros(num_envs, 4, JOINTS, device=device)  # angle, speed, target, last action
        self.age = torch.zeros(num_envs, dtype=torch.long, device=device)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Tensor, dict[str, Tensor]]:
        """Starts every env at rest, with new targets."""
        self.state.copy_(self._at_rest())
        self.age.zero_()
        return self.state.flatten(1).clone(), {}

    def step(self, action: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, dict[str, Tensor]]:
        """Steps every env, and starts again those that ended."""
        angle, speed, target, _ = self.state.unbind(1)
        action = action.clamp(-1, 1)
        speed = 0.8 * speed + 0.5 * action @ self.mixing - 0.1 * angle.sin()
        angle = angle + 0.1 * speed
        reward = torch.exp(-8 * (angle - target).square().mean(1))
        final = torch.stack([angle, speed, target, action], 1)
        age = self.age + 1
        terminated, truncated = angle.abs().amax(1) > 3, age >= EPISODE_STEPS
        ended = terminated | truncated
        self.state.copy_(torch.where(ended[:, None, None], self._at_rest(), final))
        self.age.copy_(age * ~ended)
        return self.state.flatten(1).clone(), reward, terminated, truncated, {"final_obs": final.flatten(1)}

    def _at_rest(self) -> Tensor:
        zeros = torch.zeros(self.num_envs, JOINTS, device=self.device)
        return torch.stack([zeros, zeros, 2 * torch.rand_like(zeros) - 1, zeros], 1)
