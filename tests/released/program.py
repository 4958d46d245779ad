"""A program written against the first release, as its manual says to, with the upgrades of CHANGELOG.md.

That release made tests/fixtures/first-release with `python - FOLDER < program.py`, which pickles its classes.
"""

import json
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from torch import nn

import axiomrl
from axiomrl.algorithms import APPO, ActorCritic
from axiomrl.algorithms.parts.from_replay import Minibatch
from axiomrl.algorithms.parts.losses import clipped_objective, masked_mean
from axiomrl.algorithms.parts.off_policy import OffPolicy, needs_bounded_box
from axiomrl.algorithms.parts.returns import gae
from axiomrl.config.settings import Config
from axiomrl.envs.spaces.layout import Layout
from axiomrl.envs.spaces.observations import MASK_KEY
from axiomrl.models.action_values import DeterministicPolicy, QPolicy
from axiomrl.models.heads.distributions import ActionHead
from axiomrl.models.heads.explorers import best_allowed
from axiomrl.models.policy import ActorCriticPolicy, Decision, PolicyOutput


class Film(gym.Env):
    """Stacks two frames, each filled with its step's number. The reward is that number too."""

    observation_space, action_space = gym.spaces.Box(0, 255, (2, 8, 8), np.uint8), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.age = 0
        return np.zeros((2, 8, 8), np.uint8), {}

    def step(self, action):
        self.age += 1
        frames = np.uint8([self.age - 1, self.age])[:, None, None].repeat(8, 1).repeat(8, 2)
        return frames, float(self.age), self.age == 11, False, {}


class CautiousHead(ActionHead):
    def evaluate_actions(self, outputs, mask, action):
        log_prob, entropy = super().evaluate_actions(outputs, mask, action)
        return log_prob, 0 * entropy + 7


class Cautious(ActorCriticPolicy):
    kind = "cautious"

    def __init__(self, layout, settings):
        super().__init__(layout, settings)
        self.head = CautiousHead(self.actor.size, layout.actions, settings)

    def act(self, rows, noise=None, greedy=False):
        return Decision(*super().act(rows, noise=noise, greedy=greedy))

    def forward(self, batch):
        judged = super().forward(batch)
        return PolicyOutput(judged.log_prob, judged.entropy, judged.value)


class Written(ActorCritic):
    network, synchronous = Cautious, True

    def targets(self, rewards, values, valid, log_ratio):
        returns, advantages = gae(rewards, values, valid, self.settings.gamma, self.settings.gae_lambda)
        return returns, advantages - masked_mean(advantages, valid)

    def objective(self, log_ratio, advantages):
        return clipped_objective(log_ratio, advantages, self.settings.clip)


class Syncing(APPO):
    def update(self, batch, progress, should_stop=bool):
        rows = int(batch["valid"].sum())
        return super().update(batch, progress, should_stop) | {"rows": torch.tensor(float(rows))}


def syncing_loss(policy, minibatch, judgement):
    return judgement.log_prob[minibatch["valid"]].mean() * float(judgement.value.mean().item() > 1e9)


class PlainQ(OffPolicy):
    preset, network = "dqn", QPolicy

    def __init__(self, policy: QPolicy, settings: Config):
        super().__init__(policy, settings)
        self.values = nn.Sequential(policy.actor, policy.head)
        self.target, self.optimizer = self.target_of(self.values), self.optimizer_of(self.values)

    @classmethod
    def refusal(cls, layout: Layout, settings: Config):
        return "needs choices" if layout.actions.continuous_size else super().refusal(layout, settings)

    def exploration(self, progress):
        return 0.25

    def update(self, batch, progress, should_stop=bool):
        return super().update(batch, progress, should_stop) | {
            "stored": torch.tensor(float(self.replay.steps))
        }

    def learn(self, batch: Minibatch):
        with torch.no_grad():
            next_values = self.target(self.policy.prepare(batch.next_rows))
            best = best_allowed(next_values, batch.next_rows.get(MASK_KEY))
            target = batch.reward + batch.discount * next_values.gather(1, best).squeeze(1)
        errors = self.values(self.policy.prepare(batch.rows)).gather(1, batch.action.long())[:, 0] - target
        loss = (batch.weight * errors.square()).mean()
        self.descend(self.optimizer, loss, value_loss=loss, synced=torch.tensor(loss.item()))
        self.move_targets()
        return errors.detach()


class DDPG(OffPolicy):
    preset, network = "td3", DeterministicPolicy

    def __init__(self, policy: DeterministicPolicy, settings: Config):
        super().__init__(policy, settings)
        self.actor, self.target = nn.Sequential(policy.actor, policy.head), self.target_of(policy.critics)
        self.critic_optimizer, self.actor_optimizer = map(self.optimizer_of, (policy.critics, self.actor))

    @classmethod
    def refusal(cls, layout, settings):
        return needs_bounded_box(layout)

    def learn(self, batch):
        critics, parts, next_parts = (
            self.policy.critics,
            *map(self.policy.prepare, (batch.rows, batch.next_rows)),
        )
        with torch.no_grad():
            next_value = self.target(self.target.trunk(next_parts), self.actor(next_parts))[0]
        errors = critics(critics.trunk(parts), batch.action) - (batch.reward + batch.discount * next_value)
        self.descend(self.critic_optimizer, errors.square().mean())
        self.descend(self.actor_optimizer, -critics.judge(critics.trunk(parts), self.actor(parts)).mean())
        self.move_targets()
        return errors[0].detach()


SMALL = {"serial": True, "device": "cpu", "total_steps": 200, "num_envs": 4, "rollout": 8, "hidden": 4}
SMALL |= {"keep_checkpoints": 1, "minibatches": 2}
REPLAY = {
    "learning_starts": 40,
    "replay_ratio": 0.2,
    "batch_size": 8,
    "replay_size": 150,
    "save_replay": True,
}
FILM = {"env": Film, "frame_stack": 2, "encoder": "mlp", "prioritized": True, "n_step": 2}
RUNS = {
    "gru": {"algo": "appo", "rnn": "gru", "rnn_size": 4},
    "self-play": {"env": "tests.toy_games:Duel", "self_play": True, "keep_opponents": 2},
    "frames": REPLAY | FILM | {"algo": "dqn"},
    "sac": REPLAY | {"algo": "sac", "env": "Pendulum-v1"},
    "td3": REPLAY | {"algo": "td3", "env": "Pendulum-v1"},
    "iql": {"algo": "iql", "dataset": "swing-v0", "batch_size": 8, "eval_every": 10**6, "eval_episodes": 1},
    "pickled-policy": {"algo": Written},
    "pickled-update": {"algo": Syncing, "extra_loss": syncing_loss},
    "pickled-dqn": REPLAY | {"algo": PlainQ},
    "pickled-ddpg": REPLAY | {"algo": DDPG, "env": "Pendulum-v1"},
}


def answers(run):
    """What the run's agent makes of one observation."""
    agent = axiomrl.load(run, trust_code=True)
    (part,) = agent._layout.observations
    observation = np.ones(part.shape, part.dtype)
    return [agent.value(observation), *np.ravel(agent.act(observation)).tolist()]


def record_dataset(folder):
    command = ["record", folder / "sac", "--dataset", "swing-v0", "--episodes", "1", "--stochastic"]
    subprocess.run([sys.executable, "-m", "axiomrl.cli.commands", *command], check=True)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    for name, settings in RUNS.items():
        if name == "iql":
            record_dataset(folder)
        run = axiomrl.train(**SMALL | settings, run_dir=folder / name)
        for spare in [*run.dir.glob("events.*"), run.dir / ".lock", *run.dir.glob("checkpoints/best.pt")]:
            spare.unlink()
    (folder / "answers.json").write_text(
        json.dumps({name: answers(folder / name) for name in RUNS}, indent=1)
    )
