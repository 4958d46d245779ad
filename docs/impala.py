"""IMPALA in one file, for discrete actions. It makes the update of `--algo impala` without normalisation.

One process stands in for the asynchrony: it acts with a copy of the network that is an update behind.

python docs/impala.py
"""

from copy import deepcopy

import gymnasium as gym
import torch
from torch import Tensor, nn
from torch.distributions import Categorical

ENV, ENVS, ROLLOUT, UPDATES = "CartPole-v1", 64, 64, 150
LR, GAMMA, LAMBDA = 4e-3, 0.99, 1.0
VALUE_WEIGHT, ENTROPY_WEIGHT, MAX_GRAD_NORM = 0.5, 0.003, 1.0

Batch = dict[str, Tensor]  # each [ROLLOUT + 1, ENVS, ...]; the last row only lends its value


def network(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, outputs)
    )


class Agent(nn.Module):
    def __init__(self, observations: int, actions: int) -> None:
        super().__init__()
        self.actor, self.critic = network(observations, actions), network(observations, 1)

    def forward(self, observation: Tensor) -> tuple[Categorical, Tensor]:
        return Categorical(logits=self.actor(observation)), self.critic(observation).squeeze(-1)


def update(agent: Agent, optimizer: torch.optim.Optimizer, batch: Batch) -> None:
    # An episode's final observation has a row of its own. The action there was ignored by the env.
    valid = ~batch["final"][:-1]
    policy, value = agent(batch["observation"])
    log_prob = policy.log_prob(batch["action"])

    # V-trace. A truncated episode keeps its final value; a terminated one has none.
    with torch.no_grad():
        rho = (log_prob - batch["log_prob"]).exp().clamp(max=1)
        values = value.masked_fill(batch["terminated"], 0)
        targets, advantages = values.clone(), torch.zeros_like(values)
        for t in reversed(range(len(valid))):
            ahead = LAMBDA * targets[t + 1] + (1 - LAMBDA) * values[t + 1]
            advantages[t] = torch.where(valid[t], batch["reward"][t] + GAMMA * ahead - values[t], 0)
            targets[t] = values[t] + rho[t] * advantages[t]
        advantages -= advantages[:-1][valid].mean()

    value_loss = 0.5 * (value - targets).square()
    losses = -rho * advantages * log_prob + VALUE_WEIGHT * value_loss - ENTROPY_WEIGHT * policy.entropy()

    optimizer.zero_grad()
    losses[:-1][valid].mean().backward()
    nn.utils.clip_grad_norm_(agent.parameters(), MAX_GRAD_NORM)
    optimizer.step()


def main(updates: int = UPDATES) -> None:
    envs = gym.wrappers.vector.RecordEpisodeStatistics(gym.make_vec(ENV, ENVS))  # with next-step autoreset
    agent = Agent(envs.single_observation_space.shape[0], envs.single_action_space.n)
    actor = deepcopy(agent)
    optimizer = torch.optim.Adam(agent.parameters(), LR, eps=1e-5)
    nobody = torch.zeros(ENVS, dtype=torch.bool)
    rows = [{"observation": torch.tensor(envs.reset(seed=0)[0]), "final": nobody, "terminated": nobody}]

    for number in range(1, updates + 1):
        rows = rows[-1:]
        for _ in range(ROLLOUT):
            with torch.no_grad():
                policy, _ = actor(rows[-1]["observation"])
            action = policy.sample()
            observation, reward, terminated, truncated = map(torch.tensor, envs.step(action.numpy())[:4])
            rows[-1] |= {"action": action, "log_prob": policy.log_prob(action), "reward": reward.float()}
            rows.append(rows[-1] | {"observation": observation, "final": terminated | truncated})
            rows[-1]["terminated"] = terminated
        actor.load_state_dict(agent.state_dict())
        update(agent, optimizer, {name: torch.stack([row[name] for row in rows]) for name in rows[-1]})
        print(f"update {number}: return {sum(envs.return_queue) / max(1, len(envs.return_queue)):.1f}")


if __name__ == "__main__":
    main()
