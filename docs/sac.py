"""Soft actor-critic on Pendulum, in one file: python docs/sac.py

It makes the update of `axiomrl-run --algo sac`, and a test holds it to that.
"""

import copy
import random

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn

LR, GAMMA, TARGET_RATE = 2e-3, 0.98, 0.005
BATCH_SIZE, LEARNING_STARTS = 128, 1000


def mlp(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, outputs)
    )


class Agent:
    def __init__(self, observations: int, actions: int) -> None:
        self.actor = mlp(observations, 2 * actions)
        self.critics = nn.ModuleList(mlp(observations + actions, 1) for _ in range(2))
        self.targets = copy.deepcopy(self.critics)
        self.log_temperature = nn.Parameter(torch.zeros(()))
        self.critic_optimizer = torch.optim.Adam(self.critics.parameters(), LR, eps=1e-5)
        self.actor_optimizer = torch.optim.Adam(
            [*self.actor.parameters(), self.log_temperature], LR, eps=1e-5
        )

    def sample(self, observation: Tensor) -> tuple[Tensor, Tensor]:
        """Actions from -1 to 1, and their log-probabilities."""
        mean, log_std = self.actor(observation).chunk(2, -1)
        normal = torch.distributions.Normal(mean, log_std.clamp(-20, 2).exp())
        action = (raw := normal.rsample()).tanh()
        squeeze = torch.distributions.TanhTransform().log_abs_det_jacobian(raw, action)
        return action, (normal.log_prob(raw) - squeeze).sum(-1)


def values(critics: nn.ModuleList, observation: Tensor, action: Tensor) -> Tensor:
    return torch.stack([critic(torch.cat([observation, action], 1)).squeeze(1) for critic in critics])


def descend(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def update(agent: Agent, batch: list[Tensor]) -> None:
    observation, action, reward, discount, next_observation = batch
    with torch.no_grad():
        temperature = agent.log_temperature.exp()
        next_action, log_prob = agent.sample(next_observation)
        # The lower of two estimates, since the actor seeks out whatever either overrates.
        next_value = values(agent.targets, next_observation, next_action).amin(0)
        expected = reward + discount * (next_value - temperature * log_prob)
    descend(agent.critic_optimizer, (values(agent.critics, observation, action) - expected).square().mean())

    chosen, log_prob = agent.sample(observation)
    actor_loss = (temperature * log_prob - values(agent.critics, observation, chosen).amin(0)).mean()
    target_entropy = -action.shape[1]
    temperature_loss = agent.log_temperature * (-log_prob.detach().mean() - target_entropy)
    descend(agent.actor_optimizer, actor_loss + temperature_loss)
    with torch.no_grad():
        for old, new in zip(agent.targets.parameters(), agent.critics.parameters(), strict=True):
            old.lerp_(new, TARGET_RATE)


def main(steps: int = 20_000) -> None:
    env, agent = gym.make("Pendulum-v1"), Agent(observations=3, actions=1)
    replay, (observation, _), total = [], env.reset(), 0.0
    for step in range(steps):
        if step < LEARNING_STARTS:
            action = np.random.uniform(-1, 1, 1)
        else:
            action = agent.sample(torch.tensor(observation))[0].detach().numpy()
        next_observation, reward, terminated, truncated, _ = env.step(action * env.action_space.high)
        # A time limit is no end: the value of what would have followed still counts.
        replay.append((observation, action, reward, GAMMA * (not terminated), next_observation))
        observation, total = next_observation, total + reward
        if terminated or truncated:
            print(f"step {step}: return {total:.0f}")
            (observation, _), total = env.reset(), 0.0

        if step >= LEARNING_STARTS:
            columns = zip(*random.choices(replay, k=BATCH_SIZE), strict=True)
            update(agent, [torch.tensor(np.array(each, np.float32)) for each in columns])


if __name__ == "__main__":
    main()
