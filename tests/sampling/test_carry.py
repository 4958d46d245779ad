"""Whoever acts carries memory alike. The reference is a plain loop over one whole episode."""

from collections import defaultdict

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch.testing import assert_close

import axiomrl
from axiomrl.algorithms import PPO
from axiomrl.algorithms.addons.teachers import RunTeacher
from axiomrl.experiment.playing.agent import Agent
from axiomrl.models.carry import Memory, carry_fields
from axiomrl.models.policy import ActorCriticPolicy, Decision
from tests.batches import make_policy
from tests.running import train_serially

HISTORY = 3
VECTOR = "tests.toy_envs:vectorized"


class RandomEnds:
    """A same-step simulator whose episodes end at random. It shows their age, and a cue at age 0."""

    metadata = {"autoreset_mode": "SameStep"}
    single_observation_space = spaces.Box(-np.inf, np.inf, (2,))
    single_action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, num_envs):
        self.age = torch.zeros(num_envs)

    def reset(self, *, seed=None, options=None):
        self.age.zero_()
        return self.show(), {}

    def step(self, action):
        is_over = torch.rand(len(self.age)) < 0.1
        self.age = (self.age + 1) * ~is_over
        return self.show(), torch.zeros_like(self.age), is_over, False, {}

    def show(self):
        return torch.stack([self.age, (self.age == 0) * torch.randn(len(self.age))], 1)


class Small(torch.nn.Linear):
    """Tells observations apart whatever their size. With it, inference uses torch."""

    def __init__(self, shape):
        super().__init__(int(np.prod(shape)), 8)

    def forward(self, values):
        return super().forward(values.flatten(1).sin())


SOURCES = {
    "single envs that break": {"env": "tests.toy_envs:Counting", "env_kwargs": {"length": 7, "fail_at": 17}},
    "next-step": {"env": VECTOR, "env_kwargs": {"env": "tests.toy_envs:Counting", "mode": "NextStep"}},
    "same-step": {"env": VECTOR, "env_kwargs": {"env": "tests.toy_envs:Counting", "mode": "SameStep"}},
    "agents that come and go": {"env": "tests.toy_games:Relay"},
    "agents in lockstep": {"env": "tests.toy_games:Relay", "lockstep": True},
    "agents that take turns": {"env": "tests.toy_games:Turns"},
    "a simulator": {"env": RandomEnds},
}


def loud(policy):
    """Makes actions depend on memory, as a new network's hardly do."""
    with torch.no_grad():
        for layer in policy.head.layers:
            layer.weight.normal_()
    return policy


def sampled(**settings):
    """The policy, and batches in which each column comes twice."""
    usual = {"num_envs": 3, "rollout": 4, "batch_size": 24, "total_steps": 500, "rnn": "gru", "rnn_size": 8}
    usual |= {"serial": "fail_at" not in settings.get("env_kwargs", {}), "max_restarts": 999, "algo": "ppo"}
    with axiomrl.Sampler(num_workers=1, device="cpu", **usual | settings) as sampler:
        return loud(sampler.policy), list(sampler)


def episodes_in(batches, name):
    """The single frames of each episode's actions, with those rows' values of a field."""
    episodes, under_way = [], defaultdict(list)
    for batch in batches:
        frames = batch["observation"][:, :, -1] if batch["observation"].ndim == 4 else batch["observation"]
        for place, column in enumerate(batch["column"][0].tolist()):
            for row in range(len(frames)):
                if batch["valid"][row, place]:
                    seen = frames[row, place], batch["action"][row, place], batch[name][row, place]
                    under_way[column].append(seen)
                elif batch["final"][row, place] and under_way[column]:
                    episodes.append(map(torch.stack, zip(*under_way.pop(column), strict=True)))
    assert len(episodes) > 20
    return episodes


def whole_episode(policy, frames, actions):
    """The episode as one trajectory from a state of zeros, with its frames stacked by index."""
    history = policy.layout.history
    ages = (torch.arange(len(frames))[:, None] + torch.arange(1 - history, 1)).clamp(min=0)
    return {
        "observation": (frames[ages] if history > 1 else frames)[:, None],
        "action": actions[:, None],
        "final": torch.zeros(len(frames), 1, dtype=torch.bool),
        "state": torch.zeros(1, 1, policy.state_size),
    }


@pytest.mark.parametrize(
    ("source", "encoder"),
    [*((source, Small) for source in SOURCES if "break" not in source), ("single envs that break", "mlp")],
)
@torch.no_grad()
def test_acting_and_learning_remember_each_episode_from_its_start_and_nothing_before(source, encoder):
    policy, batches = sampled(history=HISTORY, encoder=encoder, **SOURCES[source])
    for frames, actions, log_probs in episodes_in(batches, "log_prob"):
        assert_close(
            log_probs, policy(whole_episode(policy, frames, actions)).log_prob[:, 0], atol=1e-4, rtol=0
        )
    for batch in batches:
        valid = batch["valid"]
        assert_close(policy(batch).log_prob[valid], batch["log_prob"][valid], atol=1e-4, rtol=0)


@pytest.mark.parametrize("history", [1, HISTORY])
@torch.no_grad()
def test_a_teacher_and_an_agent_keep_their_memory_on_a_simulator(history):
    student, batches = sampled(env=RandomEnds, rnn="none")
    own_spaces = RandomEnds.single_observation_space, RandomEnds.single_action_space
    policy = make_policy(*own_spaces, rnn="lstm", rnn_size=8)
    policy = loud(ActorCriticPolicy(policy.layout.stacked(history), policy.settings))
    teacher, agent = RunTeacher(policy, student.layout), Agent(policy)
    labelled = [batch | {"label": teacher(batch)} for batch in batches]
    for frames, actions, labels in episodes_in(labelled, "label"):
        features = policy.with_features(whole_episode(policy, frames, actions))[1][:, 0]
        means = policy.head.gaussian.mean(features)
        assert_close(labels, means)
        agent.reset()
        assert np.array([agent.act(frame) for frame in frames.numpy()]) == pytest.approx(
            means.clamp(-1, 1).numpy(), abs=1e-5
        )


@pytest.mark.parametrize("source", ["same-step", "agents that take turns", "a simulator"])
def test_a_final_row_follows_the_end_of_an_episode_and_padding_is_none(source):
    _, batches = sampled(rnn="none", **SOURCES[source])
    for batch in batches:
        assert not (batch["final"][1:] & ~batch["valid"][:-1]).any()
        assert batch["episode_start"][1:][batch["valid"][1:]].equal(batch["final"][:-1][batch["valid"][1:]])
        assert not (batch["valid"] & batch["padding"]).any()
    assert any(batch["padding"].any() for batch in batches)


def test_a_same_step_vector_env_costs_one_column():
    _, batches = sampled(rnn="none", batch_size=12, **SOURCES["same-step"])
    assert {(batch["valid"].shape[1], int(batch["valid"].sum())) for batch in batches} == {(3, 12)}


class CountsSteps(ActorCriticPolicy):
    """Carries the age of its episode, and takes that as its action."""

    kind = "counts-steps"
    carried = {"age": ((1,), "float32"), "has_acted": ((), "bool")}

    def act(self, rows, noise=None, greedy=False):
        assert (~rows["has_acted"]).equal(rows["age"][:, 0] == 0)
        carry = {"age": rows["age"] + 1, "has_acted": torch.ones_like(rows["has_acted"])}
        return Decision(rows["age"], torch.zeros(len(rows["age"])), carry)

    def forward(self, batch):
        assert batch["age"].equal(batch["observation"][:1, :, :1])
        return super().forward(batch)


class WithCounter(PPO):
    network = CountsSteps


def test_a_policy_may_declare_a_carry_of_its_own():
    for batch in sampled(env=RandomEnds, rnn="none", algo=WithCounter)[1]:
        assert batch["action"][batch["valid"]].equal(batch["observation"][batch["valid"]][:, :1])
    assert train_serially(
        env=RandomEnds, algo=WithCounter, epochs=2, minibatches=2, total_steps=100
    ).gradient_steps


@pytest.mark.parametrize("library", [np, torch])
def test_a_row_in_the_spare_column_leaves_no_trace_and_sees_nothing_outside_its_space(library):
    layout = make_policy(spaces.Discrete(3, start=5)).layout.stacked(2)
    memory = Memory(carry_fields({}, layout), 2, library.zeros(1))

    def seen(frames, first, columns):
        rows = {"observation": library.asarray(frames), "episode_start": library.asarray(first)}
        return memory.step(
            lambda rows: (rows["observation"].tolist(), None, None), rows, library.asarray(columns)
        )[0]

    assert seen([5, 6], [True, False], [1, -1]) == [[5, 5], [6, 6]]
    assert seen([7, 7], [False, True], [-1, 0]) == [[7, 7], [7, 7]]
    assert seen([6, 6], [False, False], [0, 1]) == [[7, 6], [5, 6]]
