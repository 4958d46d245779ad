"""Double, dueling DQN on CartPole, in one file: python docs/dqn.py

It makes the update of `axiomrl-run --algo dqn --n-step 1 --no-normalize-obs`, and a test holds it to that.
"""

import copy
import random
from collections import deque

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn

LR, GAMMA, TARGET_RATE, MAX_GRAD_NORM = 1e-3, 0.99, 0.02, 1000
BATCH_SIZE, REPLAY_SIZE, LEARNING_STARTS, STEPS_PER_UPDATE = 128, 100_000, 1000, 8
EXPLORATION_SHARE, FINAL_EXPLORATION = 0.2, 0.02


class Agent(nn.Module):
    def __init__(self, observations: int, actions: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(observations, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, actions + 1)
        )

    def forward(self, observation: Tensor) -> Tensor:
        """Each action's value: the state's, which is the last output, plus a centred advantage."""
        outputs = self.layers(observation)
        advantages, value = outputs[..., :-1], outputs[..., -1:]
        return value + advantages - advantages.mean(-1, keepdim=True)


def update(agent: Agent, target: Agent, optimizer: torch.optim.Optimizer, batch: list[Tensor]) -> None:
    observation, action, reward, discount, next_observation = batch
    with torch.no_grad():
        # One network picks the next action and the other values it, so that their errors do not add up.
        best = agent(next_observation).argmax(1, keepdim=True)
        expected = reward + discount * target(next_observation).gather(1, best).squeeze(1)
    value = agent(observation).gather(1, action.long().view(-1, 1)).squeeze(1)

    optimizer.zero_grad()
    (0.5 * (value - expected).square()).mean().backward()
    nn.utils.clip_grad_norm_(agent.parameters(), MAX_GRAD_NORM)
    optimizer.step()
    with torch.no_grad():
        for old, new in zip(target.parameters(), agent.parameters(), strict=True):
            old.lerp_(new, TARGET_RATE)


def main(steps: int = 100_000) -> None:
    env, agent = gym.make("CartPole-v1"), Agent(observations=4, actions=2)
    target, optimizer = copy.deepcopy(agent), torch.optim.Adam(agent.parameters(), LR, eps=1e-5)
    replay, (observation, _), total = deque(maxlen=REPLAY_SIZE), env.reset(), 0.0
    for step in range(steps):
        if random.random() < max(FINAL_EXPLORATION, 1 - step / (EXPLORATION_SHARE * steps)):
            action = env.action_space.sample()
        else:
            action = agent(torch.tensor(observation)).argmax().item()
        next_observation, reward, terminated, truncated, _ = env.step(action)
        # A time limit is no end: the value of what would have followed still counts.
        replay.append((observation, action, reward, GAMMA * (not terminated), next_observation))
        observation, total = next_observation, total + reward
        if terminated or truncated:
            print(f"step {step}: return {total:.0f}")
            (observation, _), total = env.reset(), 0.0

        if step >= LEARNING_STARTS and step % STEPS_PER_UPDATE == 0:
            columns = zip(*random.choices(replay, k=BATCH_SIZE), strict=True)
            update(agent, target, optimizer, [torch.tensor(np.array(each, np.float32)) for each in columns])


if __name__ == "__main__":
    main()
