"""PPO in one file, for discrete actions. It makes the same update as `--algo ppo` without normalisation.

python docs/ppo.py
"""

import gymnasium as gym
import torch
from torch import Tensor, nn
from torch.distributions import Categorical

ENV, ENVS, ROLLOUT, UPDATES = "CartPole-v1", 64, 64, 100
EPOCHS, MINIBATCHES, LR = 2, 8, 1e-3
GAMMA, LAMBDA, CLIP = 0.99, 0.99, 0.2
VALUE_WEIGHT, ENTROPY_WEIGHT, MAX_GRAD_NORM = 0.5, 0.01, 1.0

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


def update(
    agent: Agent, optimizer: torch.optim.Optimizer, batch: Batch, minibatches: int = MINIBATCHES
) -> None:
    # An episode's final observation has a row of its own. The action there was ignored by the env.
    valid = ~batch["final"][:-1]

    # Generalised advantage estimation. A truncated episode keeps its final value; a terminated one has none.
    with torch.no_grad():
        values = agent(batch["observation"])[1].masked_fill(batch["terminated"], 0)
        advantages = torch.zeros_like(values)
        for t in reversed(range(len(valid))):
            error = batch["reward"][t] + GAMMA * values[t + 1] - values[t]
            advantages[t] = torch.where(valid[t], error + GAMMA * LAMBDA * advantages[t + 1], 0)

    columns = batch["observation"], batch["action"], batch["log_prob"], values + advantages, advantages
    observations, actions, old_log_probs, returns, advantages = (each[:-1][valid] for each in columns)
    advantages = (advantages - advantages.mean()) / (advantages.std(correction=0) + 1e-8)

    for _ in range(EPOCHS):
        for rows in torch.randperm(len(actions)).tensor_split(minibatches):
            policy, value = agent(observations[rows])
            ratio = (policy.log_prob(actions[rows]) - old_log_probs[rows]).exp()
            clipped = ratio.clamp(1 - CLIP, 1 + CLIP)
            objective = torch.minimum(ratio * advantages[rows], clipped * advantages[rows])
            value_loss = 0.5 * (value - returns[rows]).square()
            loss = (-objective + VALUE_WEIGHT * value_loss - ENTROPY_WEIGHT * policy.entropy()).mean()

            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(agent.parameters(), MAX_GRAD_NORM)
            optimizer.step()


def main(updates: int = UPDATES) -> None:
    envs = gym.wrappers.vector.RecordEpisodeStatistics(gym.make_vec(ENV, ENVS))  # with next-step autoreset
    agent = Agent(envs.single_observation_space.shape[0], envs.single_action_space.n)
    optimizer = torch.optim.Adam(agent.parameters(), LR, eps=1e-5)
    nobody = torch.zeros(ENVS, dtype=torch.bool)
    rows = [{"observation": torch.tensor(envs.reset(seed=0)[0]), "final": nobody, "terminated": nobody}]

    for number in range(1, updates + 1):
        rows = rows[-1:]
        for _ in range(ROLLOUT):
            with torch.no_grad():
                policy, _ = agent(rows[-1]["observation"])
            action = policy.sample()
            observation, reward, terminated, truncated = map(torch.tensor, envs.step(action.numpy())[:4])
            rows[-1] |= {"action": action, "log_prob": policy.log_prob(action), "reward": reward.float()}
            rows.append(rows[-1] | {"observation": observation, "final": terminated | truncated})
            rows[-1]["terminated"] = terminated
        update(agent, optimizer, {name: torch.stack([row[name] for row in rows]) for name in rows[-1]})
        print(f"update {number}: return {sum(envs.return_queue) / max(1, len(envs.return_queue)):.1f}")


if __name__ == "__main__":
    main()
