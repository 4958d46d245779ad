"""Classes as the manual of 1e95a86 says to write them, and a program that uses all that it spells out.

Each `use_` function is a part of the program, and works in the current folder. All of them pass on 1e95a86.
Change nothing here but the paths in the marked block of imports, which no page of the manual shows.
"""

import csv
import json
import os
import re
import signal
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar
from unittest import mock

import gymnasium as gym
import numpy as np
import pytest
import torch
from torch import Tensor, nn

import axiomrl
from axiomrl.algorithms import A2C, APPO, IMPALA, PPO, TD3, ActorCritic, Offline, OffPolicy, OnPolicy, Setting
from axiomrl.algorithms.parts.base import Algorithm
from axiomrl.algorithms.parts.from_replay import FromReplay, Minibatch
from axiomrl.models.policy import ActorCriticPolicy, Policy
from tests.released import envs
from tests.released.commands import command

# isort: off
# UNDOCUMENTED IMPORTS: what dqn.py, pqn.py and fasttd3.py import, at the paths that they use in 1e95a86.
from axiomrl.algorithms.parts.on_policy import side_by_side
from axiomrl.algorithms.parts.q_learning import epsilon, has_no_critic, needs_one_choice
from axiomrl.algorithms.parts.returns import clip_rewards, gae
from axiomrl.config.own_settings import own_values
from axiomrl.config.settings import Config, ModelSettings
from axiomrl.device.collectives import summed
from axiomrl.models.action_values import DeterministicPolicy, QPolicy, TwinCritics
from axiomrl.models.constants import FORBIDDEN_LOGIT
from axiomrl.models.policy import Decision, Tensors
from axiomrl.models.value_scales import ReturnNormalizer, RewardUnit

try:
    from axiomrl.device.masked import share_of_mean
    from axiomrl.envs.layout import Layout
    from axiomrl.envs.observations import MASK_KEY
    from axiomrl.models.atoms import Atoms
    from axiomrl.models.explorers import best_allowed
except ImportError:  # These have moved since that release.
    from axiomrl.device.collectives import share_of_mean
    from axiomrl.envs.spaces.layout import Layout
    from axiomrl.envs.spaces.observations import MASK_KEY
    from axiomrl.models.heads.atoms import Atoms
    from axiomrl.models.heads.explorers import best_allowed
# END OF UNDOCUMENTED IMPORTS
# isort: on

# Copies of dqn.py, pqn.py and fasttd3.py of 1e95a86. The algorithms' names and the kinds differ, and the
# lines with `unread` are dropped, as CHANGELOG.md says to.


class CopiedDQN(OffPolicy):
    """Double, dueling DQN with n-step returns and an epsilon-greedy policy."""

    preset: ClassVar[str | tuple[str, ...]] = "dqn"
    network = QPolicy

    def __init__(self, policy: QPolicy, settings: Config) -> None:
        super().__init__(policy, settings)
        self.values = nn.Sequential(policy.actor, policy.head)
        self.target, self.optimizer = self.target_of(self.values), self.optimizer_of(self.values)

    @classmethod
    def refusal(cls, layout: Layout, settings: Config) -> str:
        return needs_one_choice(layout) or has_no_critic(settings) or super().refusal(layout, settings)

    def exploration(self, progress: float) -> float:
        return epsilon(self.settings, progress)

    def learn(self, batch: Minibatch) -> Tensor:
        with torch.no_grad():
            next_parts = self.policy.prepare(batch.next_rows)
            best = best_allowed(self.values(next_parts), batch.next_rows.get(MASK_KEY))
            target = batch.reward + batch.discount * self.target(next_parts).gather(1, best).squeeze(1)
        value = self.values(self.policy.prepare(batch.rows)).gather(1, batch.action.long()).squeeze(1)
        # Only the squared error is least at the mean. Huber's discounts a rare large reward.
        errors = (
            nn.functional.huber_loss(value, target, reduction="none")
            if self.settings.legacy
            else 0.5 * (value - target).square()
        )
        loss = (batch.weight * errors).mean()
        self.descend(self.optimizer, loss, value_loss=loss, value=target.mean())
        self.move_targets()
        return value.detach() - target


class StandardizedQPolicy(QPolicy):
    """Its action values are standardised by the running statistics of their targets."""

    kind, acts_as_its_base = "copied-action-values", True

    def __init__(self, layout: Layout, settings: ModelSettings) -> None:
        super().__init__(layout, settings)
        self.returns = ReturnNormalizer()

    def value(self, rows: Tensors) -> Tensor:
        return self.returns.restore(super().value(rows))


class CopiedPQN(OnPolicy):
    """Fits the values of the actions taken to lambda-returns, with no replay and no target network."""

    policy: StandardizedQPolicy
    preset: ClassVar[str | tuple[str, ...]] = "pqn"
    network, synchronous = StandardizedQPolicy, True
    requires: ClassVar[dict[str, Any]] = {"extra_loss": None, "learners": 1}
    _furthest = 0.0  # share of the run; raising --total-steps must not bring exploration back

    @classmethod
    def refusal(cls, layout: Layout, settings: Config) -> str:
        return needs_one_choice(layout) or has_no_critic(settings)

    def update(self, batch: Tensors, progress: float, should_stop: Callable[[], bool] = bool) -> Tensors:
        statistics = super().update(batch, progress, should_stop)
        self._furthest = max(self._furthest, progress)
        exploration = self.policy.head.exploration.fill_(epsilon(self.settings, self._furthest))
        return statistics | {"exploration": exploration.clone()}

    def update_on_device(self, batch: Tensors) -> Tensors:
        policy, settings = self.policy, self.settings
        rewards = clip_rewards(batch["reward"], settings.reward_clip)
        if settings.normalize_returns:
            policy.returns.bound(rewards, batch["valid"], settings.gamma)
        rows = self.with_returns(batch | {"reward": rewards})
        if settings.normalize_returns:
            policy.returns.update(rows["return"], rows["valid"])
        for minibatch in self.shuffled(rows | {"return": policy.returns(rows["return"])}):
            errors = self.predicted(minibatch) - minibatch["return"]
            loss = share_of_mean(0.5 * errors.square(), minibatch["valid"])
            self.descend(self.optimizer, loss, value_loss=summed(loss)[0])
        policy.observe(batch)
        return {}

    def predicted(self, minibatch: Tensors) -> Tensor:
        """The standardised values [T, B] of the actions that were taken."""
        actions = minibatch["action"].long() * ~minibatch["final"][..., None]
        return self.policy(minibatch).gather(2, actions).squeeze(2)

    @torch.no_grad()
    def with_returns(self, batch: Tensors) -> Tensors:
        """Peng's Q(lambda) is the lambda-return of each state's best value."""
        best = self.policy.returns.restore(self.best_values(batch)).masked_fill_(batch["terminated"], 0)
        targets = gae(batch["reward"], best, batch["valid"], self.settings.gamma, self.settings.gae_lambda)
        return batch | {"return": targets.returns}

    def best_values(self, batch: Tensors) -> Tensor:
        """Of the legal actions, [T + 1, B]. It needs no more memory than a minibatch does."""
        rows = {name: each for name, each in batch.items() if name != "orders"}
        pieces = side_by_side(rows, min(self.settings.minibatches, batch["valid"].shape[1]))
        values = torch.cat([self.policy(piece) for piece in pieces], 1)
        if MASK_KEY in batch:  # a final row may allow nothing
            values.masked_fill_(~batch[MASK_KEY] & batch[MASK_KEY].any(2, keepdim=True), FORBIDDEN_LOGIT)
        return values.amax(2)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"furthest": self._furthest}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._furthest = state["furthest"]


class DistributionalCritics(TwinCritics):
    """Calling them gives the means of their distributions."""

    def __init__(self, policy: Policy, settings: ModelSettings) -> None:
        own = own_values(CopiedFastTD3, settings)
        super().__init__(policy, settings, own.atoms)
        self.atoms = Atoms(own.atoms, own.value_limit, own.even_atoms)

    def logits(self, features: Tensor, action: Tensor) -> Tensor:
        """[2, N, atoms]."""
        return super().forward(features, action)

    def forward(self, features: Tensor, action: Tensor) -> Tensor:
        return self.atoms.mean(self.logits(features, action))

    def judge(self, features: Tensor, action: Tensor) -> Tensor:
        return self.atoms.mean(super().judge(features, action))


class MixedNoisePolicy(DeterministicPolicy):
    """Each episode explores with noise of a size of its own, up to `initial_std`. Its state is that size."""

    kind = "copied-mixed-noise"

    def __init__(self, layout: Layout, settings: ModelSettings) -> None:
        super().__init__(layout, settings)
        self.state_size = 1
        own = own_values(CopiedFastTD3, settings)
        self._stds = sorted([own.least_std, settings.initial_std])
        if own.even_atoms:  # their limit was chosen for the env's own units
            self.reward_unit = RewardUnit(legacy=True)

    def make_critics(self, settings: ModelSettings) -> DistributionalCritics:
        return DistributionalCritics(self, settings)

    def act(self, rows: Tensors, noise: torch.Generator | None = None, greedy: bool = False) -> Decision:
        action, std = self.head(self.actor(self.prepare(rows))), rows["state"]
        if not greedy:
            std = torch.where(std > 0, std, torch.empty_like(std).uniform_(*self._stds, generator=noise))
            action = torch.addcmul(action, std, torch.empty_like(action).normal_(generator=noise)).clamp(
                -1, 1
            )
            action = self.head.or_random(action, noise)
        return Decision(action, torch.zeros_like(action[:, 0]), std.masked_fill(rows["final"][:, None], 0))


class CopiedFastTD3(TD3):
    """Both critics learn the distribution of the target critic that expects less."""

    preset, network = ("td3", "fasttd3"), MixedNoisePolicy
    atoms = Setting(101, "Atoms of a critic's distribution of returns.", low=2, high=1001, lifelong=True)
    value_limit = Setting(1e6, "The largest size of return that the atoms hold.", low=1e-6, lifelong=True)
    even_atoms = Setting(
        False, "Space them evenly, as the paper does, and not more closely near 0.", lifelong=True
    )
    least_std = Setting(0.01, "The least noise that an episode explores with.", low=1e-6, lifelong=True)

    def fit(self, batch: Minibatch, features: Tensor, next_features: Tensor, next_action: Tensor) -> Tensor:
        critics = self.policy.critics
        with torch.no_grad():
            both = critics.atoms.probabilities(self.target.logits(next_features, next_action))
            means = both @ critics.atoms.support
            lower = torch.where((means[0] <= means[1])[:, None], both[0], both[1])
            target = critics.atoms.backed_up(lower, batch.reward, batch.discount)
            clipped = critics.atoms.clipped_share(lower, batch.reward, batch.discount)
        losses = -(target * critics.atoms.log_probs(critics.logits(features, batch.action))).sum(2).mean(0)
        loss = (batch.weight * losses).mean()
        self.descend(
            self.critic_optimizer, loss, value_loss=loss, value=means.amin(0).mean(), clipped_returns=clipped
        )
        return losses

    def worth(self, values: Tensor) -> Tensor:
        return values.amin(0)


# The examples of python.md and networks.md, and the subclasses that those pages describe.


def stay_near(policy, minibatch, output):
    return 0.1 * (output.log_prob - minibatch["log_prob"]).square()


def named_terms(policy, minibatch, output, features):
    shape = minibatch["valid"].shape
    fields = "observation action log_prob version reward final terminated return advantage"
    assert all(minibatch[name].shape[:2] == shape for name in fields.split())
    assert output.log_prob.shape == output.entropy.shape == output.value.shape == features.shape[:2] == shape
    return {"three": 0 * output.value + 3, "size": 0.01 * features.square().mean()}


class Unclipped(APPO):
    def objective(self, log_ratio, advantages):
        return log_ratio.exp() * advantages


class Probed(APPO):
    probe_size = Setting(8, "The probe's width.", low=1, lifelong=True)

    def __init__(self, policy, settings):
        super().__init__(policy, settings)
        self.probe = self.own(nn.Sequential(nn.Linear(4, self.probe_size), nn.Linear(self.probe_size, 1)))
        self.probe_optimizer = self.optimizer_of(self.probe)

    @classmethod
    def extra_fields(cls, policy, rows, decision):
        return {"acted_value": policy.value(rows)}

    def update_on_device(self, batch):
        errors = self.probe(batch["observation"]).squeeze(-1) - batch["acted_value"]
        loss = (errors.square() * batch["valid"]).mean()
        self.descend(self.probe_optimizer, loss, probe_loss=loss)
        return super().update_on_device(batch)


class Wide(nn.Sequential):
    def __init__(self, shape, width=256):
        super().__init__(nn.Linear(shape[0], width), nn.ReLU())


class Marked(ActorCriticPolicy):
    """Halves its greedy Box actions, and reports an entropy of 7, so that both overrides show."""

    kind = "marked"

    def __init__(self, layout, settings):
        super().__init__(layout, settings)

    def act(self, rows, noise=None, greedy=False):
        action, log_prob, state = super().act(rows, noise, greedy)
        return Decision(action / 2 if greedy else action, log_prob, state)

    def forward(self, batch):
        output = super().forward(batch)
        log_prob, entropy, value = output
        return type(output)(log_prob, 0 * entropy + 7, value)


class Written(ActorCritic):
    network, synchronous = Marked, True

    def targets(self, rewards, values, valid, log_ratio):
        return gae(rewards, values, valid, self.settings.gamma, self.settings.gae_lambda)

    def objective(self, log_ratio, advantages):
        return log_ratio * advantages

    def update(self, batch, progress, should_stop=bool):
        return super().update(batch, progress, should_stop) | {"own_progress": torch.tensor(progress)}


class Tuned(PPO):
    bonus = Setting(0.5, "A number that is only reported.", low=0, tunable=True)
    loud = Setting(False, "A switch.")
    word = Setting("plain", "A text.")

    def update(self, batch, progress, should_stop=bool):
        told = {"own_bonus": float(self.bonus), "own_text": float(self.loud * len(self.word))}
        return super().update(batch, progress, should_stop) | {
            name: torch.tensor(value) for name, value in told.items()
        }


class Remembering(CopiedDQN):
    """Gets an extra field back from the replay."""

    @classmethod
    def extra_fields(cls, policy, rows, decision):
        return {"doubled": 2 * rows["observation"][:, 1]}

    def learn(self, batch):
        torch.testing.assert_close(batch.rows["doubled"], 2 * batch.rows["observation"][:, 1])
        assert isinstance(batch, Minibatch)
        assert batch.reward.shape == batch.discount.shape == batch.weight.shape == batch.action.shape[:1]
        return super().learn(batch)


class Cloning(Offline):
    def __init__(self, policy, settings):
        super().__init__(policy, settings)
        self.guess = self.own(nn.Linear(4, 1))
        self.optimizer = self.optimizer_of(self.guess)

    def learn(self, batch):
        errors = (self.guess(batch.rows["observation"]) - batch.action)[:, 0]
        loss = (batch.weight * errors.square()).mean()
        self.descend(self.optimizer, loss, guess_loss=loss)
        return errors.detach()


# The program.

ENVS = "tests.released.envs"
SMALL = {"env": f"{ENVS}:Drift", "serial": True, "device": "cpu", "total_steps": 100}
SMALL |= {"num_envs": 4, "rollout": 8, "hidden": 4, "minibatches": 2}
FLAGS = f"--env {ENVS}:Drift --serial --device cpu --total-steps 1e2 --num_envs=4 --rollout 8 --hidden 4"
BOX = {"env_kwargs": {"box": True}}
REPLAY = {"learning_starts": 40, "replay_ratio": 0.2, "batch_size": 8, "replay_size": 150}
SEEN = np.float32([[0.5, 0, 0, 1], [-1, 0.25, 0.8, 0.5]])


def train(**settings):
    return axiomrl.train(**SMALL | settings)


def last(run, metric):
    return next(line[metric] for line in reversed(run.metrics) if line.get(metric) is not None)


def read(file):
    return json.loads(Path(file).read_text())


def weights(run, **choice):
    return list(axiomrl.load(run, **choice).policy.parameters())


def use_the_names_of_the_reference():
    names = "train Run load Agent evaluate plot read_metrics Callback LiveRun Sampler EnvFamily"
    for name in names.split():
        assert callable(getattr(axiomrl, name))
    assert issubclass(axiomrl.SettingsError, Exception) and issubclass(axiomrl.RunError, Exception)
    assert all(issubclass(kind, ActorCritic) for kind in (A2C, APPO, IMPALA, PPO))
    assert issubclass(ActorCritic, OnPolicy) and issubclass(OnPolicy, Algorithm)
    assert issubclass(OffPolicy, FromReplay) and issubclass(Offline, FromReplay)
    assert issubclass(FromReplay, Algorithm) and issubclass(ActorCriticPolicy, Policy)


def use_a_run_and_its_folder():
    run = axiomrl.train(axiomrl.Config(**SMALL | BOX, run_dir="run", milestone_every=64, sum_info=["age"]))
    assert isinstance(run, axiomrl.Run) and run.status == "finished" and 100 <= run.steps < 132
    summary = read(run.dir / "summary.json")
    assert summary["format_version"] >= 4
    fields = "status steps gradient_steps seconds episode_return node_steps learners restarts"
    assert all(getattr(run, name) == summary[name] for name in fields.split())
    metrics = """steps steps_per_second frames frames_per_second seconds episode_return episode_length
        policy_lag max_policy_lag stale_steps policy_loss value_loss entropy kl gradient_norm lr
        explained_variance clip_fraction action_std info/age info/age/sum"""
    assert set(metrics.split()) <= {name for line in run.metrics for name in line}
    assert last(run, "episode_length") == last(run, "info/age") == 7 and last(run, "info/age/sum") == 28
    for file in [
        "config.yaml",
        "metrics.jsonl",
        "provenance.jsonl",
        "events.out.tfevents.*",
        "checkpoints/best.pt",
    ]:
        assert list(run.dir.glob(file)), file
    (milestone,) = run.dir.glob("checkpoints/milestone-*.pt")
    assert isinstance(axiomrl.load(milestone), axiomrl.Agent)
    assert torch.load(f"run/checkpoints/step-{run.steps}.pt", weights_only=True)["format_version"] >= 4

    more = axiomrl.train(run_dir="run", total_steps=200, gamma=0.9)
    assert more.steps >= 200
    changes = [json.loads(line) for line in Path("run/changes.jsonl").read_text().splitlines()]
    assert {"steps": run.steps, "setting": "gamma", "old": 0.99, "new": 0.9} in changes
    with pytest.raises(axiomrl.SettingsError, match="hidden"):
        axiomrl.train(run_dir="run", total_steps=300, hidden=5)

    torch.testing.assert_close(weights(train(**BOX, init_from=more.dir, lr=1e-12))[0], weights(more)[0])
    train(init_from=more.dir, init_parts=["encoder", "normalizers"], reopen_exploration=True)


def use_determinism():
    first = train(deterministic=True, seed=7, num_workers=1, run_dir="first")
    command("axiomrl-run --config first/config.yaml --serial --run-dir second")
    torch.testing.assert_close(weights("second"), weights(first), atol=0, rtol=0)


def use_an_agent():
    run = train()
    agent = axiomrl.load(run, best=True)
    agent.reset()
    assert isinstance(agent.policy, nn.Module) and isinstance(agent.value([0, 0, 0.1, 0]), float)
    chances = agent.probabilities([0, 0, 0.1, 0])
    assert chances.sum() == pytest.approx(1) and agent.act([0, 0, 0.1, 0]) == chances.argmax()
    assert agent.act(SEEN[0], stochastic=True) in (0, 1)
    assert agent.value(SEEN).shape == agent.act(SEEN).shape == (2,)
    mean, std = axiomrl.load(train(**BOX, initial_std=0.25, lr=1e-12)).probabilities(SEEN[0])
    assert mean.shape == (1,) and std == pytest.approx(0.5)  # in the env's units, whose bound is 2

    agent = axiomrl.load(train(env=f"{ENVS}:Rover", critic_keys=["wind"]))
    seen = {"lidar": SEEN[0], "room": 1}
    assert [agent.act(seen, mask=mask)["gear"] for mask in np.eye(3, dtype=np.int8)] == [-1, 0, 1]


def use_an_agent_with_memory():
    for memory in ({"rnn": "gru", "rnn_size": 3}, {"rnn": "lstm", "rnn_size": 3}, {"history": 3}):
        agent = axiomrl.load(train(**BOX | memory))
        fresh = agent.value(SEEN)
        agent.act(SEEN[::-1].copy())
        later = agent.value(SEEN)
        assert (later != fresh).all() and (agent.value(SEEN) == later).all()
        agent.reset(np.array([True, False]))
        assert agent.value(SEEN) == pytest.approx([fresh[0], later[1]])
        agent.reset()
        assert agent.value(SEEN) == pytest.approx(fresh)


def use_objects_as_settings():
    class Local(envs.Drift):
        pass

    run = train(
        env=lambda: Local(size=9),
        wrappers=[lambda env: gym.wrappers.TimeLimit(env, 5)],
        encoder=Wide,
        encoder_kwargs={"width": 3},
        critic_encoder=Wide,
        critic_encoder_kwargs={"width": 2},
        run_dir="run",
    )
    assert "<python>:" in (run.dir / "config.yaml").read_text()
    assert json.loads(command("axiomrl eval run --episodes 1 --json"))["mean_length"] == 5
    command("axiomrl-run --run-dir run --total-steps 150")
    assert {(3, 4), (2, 4)} <= {tuple(weight.shape) for weight in weights(run)}
    with pytest.raises(axiomrl.SettingsError):
        axiomrl.load(run, no_code=True)


def use_extra_losses():
    assert last(train(extra_loss=stay_near, algo=Unclipped), "extra_loss") >= 0
    run = train(extra_loss=named_terms)
    assert last(run, "extra_loss/three") == pytest.approx(3) and last(run, "extra_loss/size") > 0


def use_own_settings_fields_and_networks():
    run = train(algo=Probed, probe_size=3)
    assert last(run, "probe_loss") > 0
    assert axiomrl.train(run_dir=run.dir, total_steps=150).steps >= 150
    with pytest.raises(axiomrl.SettingsError, match=r"probe.size"):
        axiomrl.train(run_dir=run.dir, total_steps=300, probe_size=4)
    run = train(algo=Tuned, bonus="2..1", loud=True, word="abc")
    assert 1 <= last(run, "own_bonus") < 2 and last(run, "own_text") == 3
    assert 1 <= last(run, "setting/bonus") < 2
    train(algo=Tuned, population=2, population_ranges={"bonus": [1, 2]})


def use_an_own_policy():
    for memory in ({}, {"rnn": "gru", "rnn_size": 3}):
        run = train(algo=Written, **BOX | memory)
        assert last(run, "entropy") == pytest.approx(7) and last(run, "own_progress") > 0
        agent = axiomrl.load(run)
        assert agent.policy.kind == "marked"
        mean, _ = agent.probabilities(SEEN)
        assert agent.act(SEEN) == pytest.approx(mean / 2, abs=1e-6)


def train_a_copy(**settings):
    """Trains, resumes, loads and evaluates it."""
    run = train(**settings)
    assert run.gradient_steps > 0 and np.isfinite(last(run, "value_loss"))
    before = weights(run)
    more = axiomrl.train(run_dir=run.dir, total_steps=200)
    assert more.gradient_steps > run.gradient_steps
    assert not all(torch.equal(*pair) for pair in zip(before, weights(more), strict=True))
    assert axiomrl.evaluate(more, episodes=1)["mean_length"] == 7
    assert np.isfinite(axiomrl.load(more).value(SEEN)).all()
    return more


def use_a_copy_of_dqn():
    train_a_copy(**REPLAY, algo=CopiedDQN, save_replay=True, prioritized=True, n_step=3)
    train_a_copy(**REPLAY, algo=Remembering)


def use_a_copy_of_pqn():
    assert 0 < last(train_a_copy(algo=CopiedPQN), "exploration") < 1


def use_a_copy_of_pqn_with_raw_returns():
    train_a_copy(algo=CopiedPQN, normalize_returns=False)
    train_a_copy(algo=CopiedPQN, normalize_returns=False, rnn="gru", rnn_size=3)


def use_a_copy_of_fasttd3():
    assert last(train_a_copy(**REPLAY | BOX, algo=CopiedFastTD3, atoms=11), "clipped_returns") >= 0


def use_a_copy_of_fasttd3_with_even_atoms():
    train_a_copy(**REPLAY | BOX, algo=CopiedFastTD3, atoms=11, even_atoms=True, value_limit=50)


def use_files_of_code():
    Path("probed.py").write_text(
        "from axiomrl.algorithms import APPO, Setting\n\n\n"
        "class Probed(APPO):\n    probe_size = Setting(8, 'The width of the probe.', low=1)\n\n\n"
        "def tiny(policy, minibatch, output):\n    return 0 * output.entropy + 0.25\n\n\n"
        "def warm_up(progress):\n    return 1e-3 * progress\n\n\n"
        "def note(run, metrics):\n    run.log(noted=1)\n"
    )
    assert "--probe-size" in command("axiomrl-run --algo probed.py:Probed --help")
    own = "--algo probed.py:Probed --probe-size 16 --extra-loss probed.py:tiny --lr probed.py:warm_up"
    command(f"axiomrl-run {FLAGS} {own} --callbacks probed.py:note --run-dir run")
    Path("probed.py").unlink()
    Path("run").rename("moved")
    run = axiomrl.train(run_dir="moved", total_steps=200)
    assert last(run, "extra_loss") == pytest.approx(0.25) and last(run, "noted") == 1
    command("axiomrl-run --run-dir moved --total-steps 300 --no-code", exits=2)


def use_the_sampler(serial=True):
    settings = SMALL | {"serial": serial, "num_workers": 1, "rnn": "gru", "rnn_size": 3, "algo": "ppo"}
    with axiomrl.Sampler(**settings) as sampler:
        optimizer = torch.optim.Adam(sampler.policy.parameters(), 1e-2)
        for batch in sampler:
            log_prob, entropy, value = sampler.policy(batch)
            valid, final = batch["valid"], batch["final"]
            for name in ("log_prob", "version", "reward", "final", "terminated", "valid"):
                assert batch[name].shape == log_prob.shape == entropy.shape == value.shape == (9, 4), name
            assert batch["observation"].shape == (9, 4, 4) and batch["action"].shape == (9, 4, 1)
            assert sorted(batch["column"][0].tolist()) == [0, 1, 2, 3] and batch["state"].shape[:2] == (1, 4)
            assert not valid[-1].any() and not (valid & final).any()
            assert (batch["observation"][..., 1][batch["terminated"]] == 7 / 4).all()
            # Drift pays the place that it shows next, also in a final row.
            following = batch["observation"][1:, :, 0]
            torch.testing.assert_close(batch["reward"][valid], following[valid[:-1]])
            torch.testing.assert_close(log_prob[valid], batch["log_prob"][valid], atol=1e-4, rtol=0)
            optimizer.zero_grad()
            (-log_prob * batch["reward"])[valid].mean().backward()
            optimizer.step()
            sampler.policy.observe(batch)
        assert sampler.steps >= 100 and isinstance(sampler.episode_return, float)


def use_the_sampler_with_nested_spaces():
    with axiomrl.Sampler(**SMALL | {"env": f"{ENVS}:Rover"}) as sampler:
        batch = next(iter(sampler))
        assert batch['observation["lidar"]'].shape == (9, 4, 4) and batch["action_mask"].shape == (9, 4, 3)
        actions = sampler.env_actions(batch["action"][0])
        assert set(actions["gear"]) <= {0, 1} and actions["steer"].shape == (4, 1)


class Curriculum(axiomrl.Callback):
    every_steps, every_episodes = 50, 4

    def __init__(self):
        self.calls = []

    def on_start(self, run):
        assert isinstance(run, axiomrl.LiveRun) and run.config.rollout == 8 and run.dir.is_dir()
        self.calls.append("start")
        self.size_at_start = run.get_env_attr("size", None)
        run.state["starts"] = self.starts = run.state.get("starts", 0) + 1

    def on_steps(self, run):
        self.calls.append("steps")
        run.set(entropy_weight=0.03)

    def on_episodes(self, run, episodes):
        assert episodes["episodes"] >= 4 and {"episode_return", "episode_length", "info/age"} <= set(episodes)
        self.calls.append("episodes")
        self.length = episodes["episode_length"]
        run.log(size=run.get_env_attr("size"))
        run.set_env_attr("size", 3)

    def on_report(self, run, metrics):
        self.calls.append("report")

    def on_checkpoint(self, run, path):
        assert path.is_file()
        self.calls.append("checkpoint")

    def on_evaluation(self, run, result):
        assert result["mean_length"] == 7  # an evaluation env gets no attributes
        self.calls.append("evaluation")

    def on_end(self, run):
        self.calls.append("end")


class Stopping(axiomrl.Callback):
    every_steps = 50

    def __init__(self, how):
        self.how = how

    def on_steps(self, run):
        self.how(run)


def use_callbacks():
    first, second, reported = Curriculum(), Curriculum(), []
    callbacks = [first, lambda run, metrics: reported.append(metrics["steps"])]
    run = train(total_steps=300, eval_every=150, eval_episodes=1, callbacks=callbacks)
    assert set(first.calls) == {"start", "steps", "episodes", "report", "checkpoint", "evaluation", "end"}
    assert (first.calls[0], first.calls[-1], first.length) == ("start", "end", 3)
    assert reported == [line["steps"] for line in run.metrics]
    assert last(run, "size") == 3 and last(run, "setting/entropy_weight") == pytest.approx(0.03)
    axiomrl.train(run_dir=run.dir, total_steps=350, callbacks=[second])
    assert (second.starts, second.size_at_start) == (2, 3)

    stopped = train(total_steps=10_000, callbacks=[Stopping(lambda run: run.stop())])
    assert stopped.status == "finished" and stopped.steps < 200
    with pytest.raises(ZeroDivisionError):
        train(callbacks=[Stopping(lambda run: 1 / 0)], run_dir="raised")
    assert read("raised/summary.json")["steps"] >= 50


def use_schedules():
    run = train(entropy_weight="0.02..0", clip="0.2..0.2@0.5..0.05", lr=lambda share: 1e-3 * (1 - share) ** 2)
    assert last(run, "setting/entropy_weight") < 0.02 and 0.05 <= last(run, "setting/clip") < 0.2
    assert last(run, "lr") < 1e-3


def use_evaluations_and_tables():
    evaluating = {"eval_every": 64, "eval_episodes": 1, "eval_env_kwargs": {"size": 4}}
    evaluating |= {"eval_envs": {"large": {"size": 9}}, "eval_metric": "large/info/age"}
    runs = [
        train(**evaluating, lr=lr, label="Small", run_dir=f"runs/{at}") for at, lr in enumerate([0.1, 0.2])
    ]
    result = runs[0].evaluations[-1]
    assert {"steps", "seconds", "mean_return", "std_return", "episodes"} <= set(result)
    assert (result["mean_length"], result["info/age"], result["large/mean_length"]) == (4, 4, 9)
    assert train(**evaluating, eval_target=9, total_steps=10_000, run_dir="reached").steps < 1000

    assert axiomrl.evaluate(runs[0], episodes=3, stochastic=True, best=True)["episodes"] == 3
    assert [one["mean_length"] for one in axiomrl.evaluate("runs", 1, env_kwargs={"size": 2})] == [2, 2]
    command("""axiomrl eval runs --episodes 2 --env-kwargs '{"size": 3}' --csv episodes.csv""")
    assert len(list(csv.DictReader(Path("episodes.csv").read_text().splitlines()))) == 4
    command("axiomrl eval runs/0 --no-code", exits=2)
    command(f"axiomrl eval runs/0 --no-code --env {ENVS}:Drift --episodes 1 --best --stochastic")
    assert {"run", "label", "env", "seed", "config/lr", "steps"} <= set(axiomrl.read_metrics("runs")[0])


def use_plots_and_videos():
    from matplotlib.figure import Figure

    runs = [train(seed=seed, run_dir=f"runs/{seed}") for seed in (0, 1)]
    axes = Figure().subplots()
    axiomrl.plot(runs, labels=["Small", "Large"], smooth=5, ax=axes)
    assert axes.lines
    command("axiomrl plot runs --x time --metric value_loss --band range --smooth 2 --output curves.csv")
    assert json.loads(command("axiomrl compare runs --json --normalize"))
    command("axiomrl play runs/0 --best --episodes 1 --video drift.gif")
    assert Path("curves.csv").read_text() and Path("drift.gif").read_bytes().startswith(b"GIF")


def use_an_export():
    run = train(**BOX, rnn="gru", rnn_size=3, history=2, run_dir="run")
    command("axiomrl export run --output policy.pt2 --value --distribution")
    files = {"axiomrl.json": ""}
    module, agent = torch.export.load("policy.pt2", extra_files=files).module(), axiomrl.load(run)
    described = json.loads(files["axiomrl.json"])
    assert {"env", "steps", "inputs", "actions"} <= set(described)
    assert list(described["inputs"]) == ["observation", "state"] and list(described["actions"]) == ["action"]
    assert str(Path.cwd()) not in files["axiomrl.json"]
    state = torch.zeros(2, described["inputs"]["state"]["shape"][1])
    for seen in (SEEN, -SEEN, 2 * SEEN):
        action, state, value, mean, std = module(torch.from_numpy(seen), state)
        expected = [agent.value(seen), *agent.probabilities(seen), agent.act(seen)]
        for made, wanted in zip([value, mean, std, action], expected, strict=True):
            assert made.detach().numpy() == pytest.approx(wanted, abs=1e-3)


def use_an_onnx_export():
    import onnxruntime

    run = train(env=f"{ENVS}:Rover", critic_keys=["wind"], rnn="gru", rnn_size=3, run_dir="run")
    command("axiomrl export run --best --output policy.onnx")
    session, agent = onnxruntime.InferenceSession("policy.onnx"), axiomrl.load(run, best=True)
    assert [(given.name, given.type) for given in session.get_inputs()] == [
        ("observation.lidar", "tensor(float)"),
        ("observation.room", "tensor(int64)"),
        ("action_mask", "tensor(bool)"),
        ("state", "tensor(float)"),
    ]
    assert [made.name for made in session.get_outputs()] == ["action.gear", "action.steer", "next_state"]
    assert json.loads(session.get_modelmeta().custom_metadata_map["axiomrl.json"])
    seen, mask = {"lidar": SEEN, "room": np.int64([0, 2])}, np.array([[0, 1, 0], [0, 0, 1]], bool)
    inputs = {f"observation.{key}": part for key, part in seen.items()} | {"action_mask": mask}
    state = np.zeros((2, session.get_inputs()[-1].shape[1]), np.float32)
    for _ in range(3):
        gear, steer, state = session.run(None, inputs | {"state": state})
        assert gear.tolist() == [0, 1] and steer == pytest.approx(agent.act(seen, mask)["steer"], abs=1e-4)


def use_many_agents():
    team = f"{ENVS}:Team"
    run = train(env=team, policies={"red_0": "leader", "blue_*": "pack"}, team_reward=0.5)
    assert last(run, "policy/pack/episode_return") is not None
    torch.testing.assert_close(weights(run, policy="pack"), weights(run, policy="blue_0"))
    agent = axiomrl.load(train(env=team, algo="mappo"))
    assert isinstance(agent.value(SEEN[0], {"red_0": SEEN[0], "blue_0": SEEN[1]}), float)

    run = train(
        env=team, self_play=True, opponent_every=50, keep_opponents=2, total_steps=300, run_dir="duel"
    )
    assert all(np.isfinite(last(run, name)) for name in ("rating", "opponent_score", "opponent/1/rating"))
    for opponent in ("random", "duel"):
        result = json.loads(command(f"axiomrl eval duel --opponent {opponent} --episodes 2 --json"))
        assert {"win_rate", "loss_rate"} <= set(result)


def use_a_population():
    run = train(population=2, population_ranges={"lr": [1e-5, 1e-2]}, population_every=100, total_steps=300)
    population = read(run.dir / "population.json")
    assert population["changes"] and all(member["schedule"] for member in population["members"])
    assert 1e-5 <= last(run, "member/1/lr") <= 1e-2
    torch.testing.assert_close(weights(run), weights(run, member=population["best"]))


def use_each_algorithm():
    for algo in ("appo", "impala", "ppo", "a2c", "pqn"):
        assert train(algo=algo, curiosity="rnd" if algo == "pqn" else "none").gradient_steps > 0
    assert train(algo="qmix", env=f"{ENVS}:Team", mixing_size=2).gradient_steps > 0
    assert train(**REPLAY, algo="rainbow", atoms=5, noisy=False).gradient_steps > 0
    assert train(**REPLAY, algo="dqn", env=f"{ENVS}:Reach", hindsight=True).gradient_steps > 0
    for algo in ("sac", "crossq", "td3", "fasttd3"):
        assert train(**REPLAY | BOX, algo=algo).gradient_steps > 0


def use_teachers():
    Path("teaching.py").write_text("def always_one(observation):\n    return 1\n")
    student = train(algo="dagger", teacher="teaching.py:always_one", lr=0.1, total_steps=200)
    assert axiomrl.load(student).act(SEEN).tolist() == [1, 1]
    assert axiomrl.load(train(algo="dagger", teacher=student, lr=0.1, total_steps=200)).act(SEEN[0]) == 1
    Path("batched.py").write_text(
        "def zero(observations):\n    return observations[:, 0].long() * 0\n\n\nzero.batched = True\n"
    )
    student = train(algo="dagger", teacher="batched.py:zero", lr=0.1, total_steps=200)
    assert axiomrl.load(student).act(SEEN).tolist() == [0, 0]


def use_datasets():
    train(env="CartPole-v1", run_dir="pole")
    with mock.patch.dict(os.environ, MINARI_DATASETS_PATH=str(Path("datasets").absolute())):
        command("axiomrl record pole --dataset pole/appo-v0 --episodes 2 --stochastic")
        small = {"dataset": "pole/appo-v0", "serial": True, "device": "cpu", "hidden": 4, "batch_size": 8}
        small |= {"total_steps": 100, "eval_every": 10**6, "eval_episodes": 1}
        clone = axiomrl.train(**small, algo="bc")
        assert last(axiomrl.train(**small, algo=Cloning), "guess_loss") > 0
    assert train(env="CartPole-v1", init_from=clone.dir).status == "finished"


def use_a_simulator():
    run = train(env=f"{ENVS}:Simulator", eval_every=64, eval_episodes=1)
    assert last(run, "max_policy_lag") == 0 and run.evaluations
    on_drift = axiomrl.evaluate(run, 1, env=f"{ENVS}:Drift", env_kwargs={"box": True})
    assert axiomrl.evaluate(run, 1)["mean_return"] == pytest.approx(on_drift["mean_return"], abs=1e-4)
    assert train(env=f"{ENVS}:Simulator", simulator=False).status == "finished"


FAMILY = """import axiomrl
from tests.released.envs import Drift


class Drifts(axiomrl.EnvFamily):
    preset = "acrobot"

    def matches(self):
        return self.name.startswith("Drift-")

    def can_loop(self):
        return True

    def can_vectorize(self):
        return False

    def make(self):
        return Drift(size=int(self.name.removeprefix("Drift-")), **self.kwargs)
"""


def use_an_env_family():
    """A package adds it by an entry point, so this takes a process of its own."""
    Path("drifts.py").write_text(FAMILY)
    (package := Path("drifts-1.dist-info")).mkdir()
    (package / "METADATA").write_text("Metadata-Version: 2.1\nName: drifts\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[axiomrl.env_families]\ndrifts = drifts:Drifts\n")
    flags = f"{FLAGS} --run-dir run".replace(f"{ENVS}:Drift", "Drift-3").split()
    path = os.pathsep.join(map(str, [Path.cwd(), Path(envs.__file__).parents[2]]))
    done = subprocess.run(
        [Path(sys.executable).with_name("axiomrl-run"), *flags],
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and "acrobot" in done.stderr, done.stderr
    assert axiomrl.read_metrics("run")[-1]["episode_length"] == 3


class Broken(envs.Drift):
    def step(self, action):
        raise RuntimeError("the env broke")


def interrupt(run, metrics):
    signal.raise_signal(signal.SIGINT)


def use_exit_codes_and_errors():
    command(f"axiomrl-run {FLAGS} --run-dir run --no-normalize-obs --reward-clip none")
    assert read("run/summary.json")["status"] == "finished"
    for wrong in ("--no-such-flag", "--rollout 0", "--algo sac", "--algo dqn --lr-schedule kl"):
        command(f"axiomrl-run {FLAGS} {wrong}", exits=2)
    command("axiomrl eval nowhere", exits=2)
    with pytest.raises(axiomrl.SettingsError):
        train(no_such_setting=1)

    broken = FLAGS.replace(f"{ENVS}:Drift", f"{__name__}:Broken")
    assert "the env broke" in command(f"axiomrl-run {broken}", exits=1)
    with pytest.raises(axiomrl.RunError):
        train(env=Broken)

    endless = FLAGS.replace("1e2", "1e6") + f" --checkpoint-seconds 0.05 --callbacks {__name__}:interrupt"
    command(f"axiomrl-run {endless} --run-dir stopped", exits=128 + signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        train(total_steps=10**6, callbacks=[Stopping(lambda run: interrupt(run, {}))], run_dir="raised")
    assert read("stopped/summary.json")["status"] == read("raised/summary.json")["status"] == "interrupted"


PRESETS = """
    base default acrobot atari atari-server mujoco mujoco-long mujoco-server box2d vizdoom minigrid
    minigrid-sparse mpe tictactoe connect-four zombies pettingzoo robotics minatar dm-control vmas
    simulator
"""
SETTINGS = """
    algo config run-dir total-steps max-seconds target-return seed label init-from init-parts
    reopen-exploration no-code callbacks wandb env env-kwargs wrappers num-envs vectorize autoreset
    stagger sum-info frame-skip frame-stack num-workers device simulator inference inference-workers
    inference-devices precision cuda-graphs compile replay-device pin-cpus learner-threads learners ray
    node-timeout serial deterministic profile rollout batch-size minibatches epochs optimizer lr
    lr-schedule kl-target kl-stop gamma gae-lambda clip entropy-weight value-weight extra-loss
    max-grad-norm reward-clip curiosity curiosity-weight teacher max-policy-lag replay-size replay-ratio
    learning-starts n-step prioritized hindsight hindsight-share target-rate exploration-share
    final-exploration save-replay dataset expectile advantage-scale encoder encoder-kwargs raw-keys
    history hidden activation layer-norm critic critic-hidden critic-encoder critic-encoder-kwargs
    critic-keys policies rnn rnn-size initial-std std-speed normalize-obs normalize-returns team-reward
    lockstep self-play keep-opponents opponent-every opponent-share population population-ranges
    population-metric population-every eval-every eval-episodes eval-env eval-env-kwargs eval-envs
    eval-metric eval-target checkpoint-seconds keep-checkpoints milestone-every step-timeout start-timeout
    update-timeout outage-timeout max-restarts
"""
OWN_SETTINGS = {
    "crossq": "actor-delay renorm-after",
    "fasttd3": "target-noise target-noise-clip actor-delay atoms value-limit even-atoms least-std",
    "qmix": "mixing-size",
    "rainbow": "atoms value-limit even-atoms noisy dueling double",
    "td3": "target-noise target-noise-clip actor-delay",
}
COMMAND_FLAGS = {
    "eval": "episodes json csv env env-kwargs stochastic best opponent member no-code",
    "play": "video episodes best opponent member no-code",
    "export": "output best value distribution policy member no-code",
    "record": "dataset episodes stochastic member no-code",
    "plot": "metric x output band labels smooth",
    "compare": "metric steps normalize json",
    "check": "",
    "sweep": "",
    "bench": "",
}


def flags_in_help(line):
    return set(re.findall(r"--([a-z0-9-]+)", command(f"{line} --help all")))


def use_the_flags():
    """All of settings.md but --legacy, which describes a stored run and is no choice of a user's."""
    assert set(SETTINGS.split()) - flags_in_help("axiomrl-run") == set()
    for algo, flags in OWN_SETTINGS.items():
        assert set(flags.split()) - flags_in_help(f"axiomrl-run --algo {algo}") == set()
    for name, flags in COMMAND_FLAGS.items():
        assert set(flags.split()) - flags_in_help(f"axiomrl {name}") == set()


def use_files_of_settings():
    Path("mine.yaml").write_text("Gamma: 0.9\nentropy-weight: 1e-3\nseed: 010\nrollout: 16\n")
    command(f"axiomrl-run --config mine.yaml {FLAGS} --run-dir run")
    resolved = set(Path("run/config.yaml").read_text().splitlines())
    assert {"gamma: 0.9", "entropy_weight: 0.001", "seed: 10", "rollout: 8"} <= resolved


def use_presets():
    tiny = {"total_steps": 1, "batch_size": 32, "epochs": 1, "encoder": "mlp", "encoder_kwargs": {}}
    for preset in PRESETS.split():
        assert train(**tiny, config=preset, env=f"{ENVS}:Team").status == "finished"


def use_check():
    command(f"axiomrl check {ENVS}:Drift")
    command(f"axiomrl check {__name__}:Broken", exits=1)


def use_a_sweep():
    spec = {"settings": SMALL, "variants": {"wide": {"hidden": 5}}, "grid": {"env_kwargs.size": [3, 5]}}
    spec |= {"seeds": [1], "metric": "episode_length", "minimize": True, "cpus_per_run": 1, "parallel": 1}
    Path("sizes.yaml").write_text(json.dumps(spec))
    with mock.patch.dict(os.environ, PYTHONPATH=str(Path(envs.__file__).parents[2])):
        command("axiomrl sweep sizes.yaml")
    trials = [read(f"runs/sizes/trial-{number}/trial.json") for number in range(2)]
    assert [trial["score"] for trial in trials] == [3, 5]
    assert {"params", "state", "score", "scores", "cause"} <= set(trials[0])
    assert "format_version" in read("runs/sizes/sweep.json")
    assert axiomrl.read_metrics("runs/sizes/trial-0/seed-1")[0]["label"] == "wide"
    assert last(axiomrl.train(config="runs/sizes/best.yaml", run_dir="best"), "episode_length") == 3


def use_workers():
    use_the_sampler(serial=False)
    run = train(serial=False, num_workers=1, algo=Written, inference="central")
    assert last(run, "entropy") == pytest.approx(7)
    assert all(0 <= last(run, f"busy/{part}") <= 1 for part in ("workers", "inference", "learner"))
