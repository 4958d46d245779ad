"""--last-action: whoever acts or learns sees the action and the reward of the step before, and no others."""

import math
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch.testing import assert_close

import axiomrl
from axiomrl.algorithms.addons.teachers import RunTeacher
from axiomrl.config.settings import Config
from axiomrl.envs.spaces.layout import Layout
from axiomrl.envs.spaces.observations import LAST_ACTION
from axiomrl.models.inputs import LastActionInput
from axiomrl.models.policy import ActorCriticPolicy
from axiomrl.storage.checkpoints import open_checkpoint
from axiomrl.storage.datasets import read_dataset
from tests.algorithms.spies import joined, spy_on
from tests.batches import VECTOR
from tests.commands import axiomrl_command
from tests.crossing import settings_for
from tests.experiment.test_export import served
from tests.running import train_serially
from tests.sampling.test_carry import SOURCES, RandomEnds, Small, loud, sampled

COUNTING = {"env": "tests.toy_envs:Counting", "last_action": True, "hidden": 8}


class PaidRandomEnds(RandomEnds):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, torch.randn_like(reward), *rest


class Bandit(gym.Env):
    """One of two arms pays, for all ten steps. Nothing but the reward tells which: 9.5 is the best return."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.arm, self.age = self.np_random.integers(2), 0
        return np.ones(1, np.float32), {}

    def step(self, action):
        self.age += 1
        return np.ones(1, np.float32), float(action == self.arm), False, self.age == 10, {}


def policy_for(observations, actions, history=1, **settings):
    layout = Layout.of(observations, actions, {}).stacked(history, last_action=True)
    return loud(ActorCriticPolicy(layout, Config(last_action=True, history=history, **settings))).eval()


def steps_with_the_one_before(batches):
    """Each row that was acted on or is final: its batch, its place, and the step that led to it, or None."""
    before = {}
    for batch in batches:
        for place, column in enumerate(batch["column"][0].tolist()):
            for row in range(len(batch["final"])):
                at = row, place
                if batch["valid"][at]:
                    yield batch, at, None if batch["episode_start"][at] else before[column]
                    before[column] = batch["reward"][at], batch["action"][at]
                elif row and batch["final"][at] and batch["valid"][row - 1, place]:
                    yield batch, at, before[column]


@pytest.mark.parametrize("source", [source for source in SOURCES if "break" not in source])
@torch.no_grad()
def test_acting_and_learning_see_the_step_before_within_each_episode(source):
    settings = {"env": PaidRandomEnds} if source == "a simulator" else SOURCES[source]
    compiled = source == "next-step"
    settings = settings | ({"history": 2} if compiled else {"encoder": Small})
    policy, batches = sampled(rnn="none", last_action=True, total_steps=200, **settings)
    seen = []
    for batch, at, before in steps_with_the_one_before(batches):
        if source == "a simulator" and batch["final"][at]:  # which repeats the row before it
            continue
        seen.append(batch[LAST_ACTION][at])
        expected = torch.cat([before[0][None], torch.ones(1), before[1]]) if before else 0 * seen[-1]
        assert seen[-1].equal(expected)
    assert torch.stack(seen).std(0).all()
    for batch in batches:
        valid = batch["valid"]
        assert_close(policy(batch).log_prob[valid], batch["log_prob"][valid], atol=1e-4, rtol=0)


def test_the_network_gets_one_hot_choices_clipped_values_and_a_reward_of_bounded_size():
    actions = spaces.Tuple([spaces.Box(0, 10, (2,)), spaces.MultiDiscrete([2, 3])])
    source = LastActionInput(Layout.of(VECTOR, actions, {}))
    found = source(torch.tensor([[-1e6, 1, 0, 2, 0.5, -7], [0, 0, 0, 0, 0, 0]]))
    assert found[0].tolist() == pytest.approx([1, -1, -math.log(1 + 1e6), 1, 0, 0, 0, 1, 0.5, -1])
    assert not found[1].any()


def test_a_replay_has_the_envs_own_reward_although_it_learns_from_a_clipped_one(monkeypatch):
    minibatches = spy_on("dqn", monkeypatch)
    train_serially(**COUNTING, algo="dqn", n_step=1, reward_clip=1, learning_starts=100, batch_size=32)
    batch = joined(minibatches)
    paid = batch.rows["observation"][:, 1:] + batch.action / 2
    assert batch.next_rows[LAST_ACTION].equal(torch.cat([paid, torch.ones_like(paid), batch.action], 1))
    assert batch.reward.max() == 1 < paid.max()


@pytest.mark.filterwarnings("ignore::UserWarning:minari")
def test_a_recorded_dataset_has_the_step_before_each_row(monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("datasets").absolute()))
    train_serially(env=f"{__name__}:Bandit", last_action=True, total_steps=1)
    axiomrl_command("record", "run", "--dataset", "bandit-v0", "--episodes", 3, "--stochastic")
    checkpoint = open_checkpoint("run")
    dataset = read_dataset(checkpoint.config.replace(dataset="bandit-v0"), checkpoint.policy_map.layouts[0])
    rows = dataset.sequences(torch.tensor([0, 11, 22]), 10)
    steps = torch.cat([rows["reward"][..., None], torch.ones(11, 3, 1), rows["action"]], 2)
    assert rows[LAST_ACTION][1:].equal(steps[:-1]) and not rows[LAST_ACTION][0].any()


@torch.no_grad()
def test_a_teacher_takes_the_students_actions_as_its_last_ones():
    student, batches = sampled(env=PaidRandomEnds, rnn="none", total_steps=200)
    policy = policy_for(RandomEnds.single_observation_space, RandomEnds.single_action_space)
    teacher = RunTeacher(policy, student.layout)
    labelled = [batch | {"label": teacher(batch)} for batch in batches]
    for batch, at, before in steps_with_the_one_before(labelled):
        last = torch.cat([before[0][None], torch.ones(1), before[1]]) if before else torch.zeros(3)
        rows = {"observation": batch["observation"][at][None], LAST_ACTION: last[None]}
        if batch["valid"][at]:
            assert_close(batch["label"][at], policy.act(rows, greedy=True).action[0])


@torch.no_grad()
def test_an_agent_remembers_its_action_and_forgets_it_in_the_rows_that_are_reset():
    policy = policy_for(VECTOR, spaces.Box(-np.inf, np.inf, (1,)))
    agent, seen = axiomrl.Agent(policy), torch.rand(2, 4)
    first = agent.act(seen)
    agent.reset([False, True])
    rows = {"observation": seen, LAST_ACTION: torch.tensor([[3, 1, first[0, 0]], [0, 0, 0]]).float()}
    assert agent.value(seen, reward=[3, 4]) == pytest.approx(policy.value(rows).numpy())
    assert agent.act(seen, reward=[3, 4]) == pytest.approx(policy.act(rows, greedy=True).action.numpy())


@pytest.mark.parametrize(
    ("reward", "message"),
    [(None, "give it the reward of the last step"), ([1, 2], "each of the 1 rows"), (np.nan, "NaN")],
)
def test_an_agent_does_not_guess_the_reward(reward, message):
    agent = axiomrl.Agent(policy_for(VECTOR, spaces.Discrete(2)))
    agent.act(np.zeros(4))
    for method in (agent.act, agent.value, agent.probabilities):
        with pytest.raises(ValueError, match=message):
            method(np.zeros(4), reward=reward)


def test_hindsight_is_refused():
    with pytest.raises(axiomrl.SettingsError, match="--hindsight and --last-action"):
        axiomrl.train(**settings_for("dqn", "--hindsight"), last_action=True, run_dir="run")


def test_a_bandit_is_learned_and_evaluated_from_the_last_step_alone():
    settings = {"algo": "ppo", "num_envs": 16, "minibatches": 2, "gamma": 0, "lr": 0.02, "hidden": 16}
    train_serially(env=Bandit, last_action=True, total_steps=3000, **settings)
    assert axiomrl.evaluate("run", episodes=20)["mean_return"] >= 9


@pytest.mark.thorough
@pytest.mark.parametrize("suffix", [".onnx", ".pt2"])
@pytest.mark.parametrize("more", [{}, {"rnn": "gru", "history": 2, "algo": "sac"}])
def test_an_export_takes_the_reward_and_acts_as_the_agent_does(more, suffix):
    train_serially(env="Pendulum-v1", last_action=True, **more)
    axiomrl_command("export", "run", "--output", file := Path(f"policy{suffix}"), "--value")
    agent, serve, rng = axiomrl.load("run"), served(file), np.random.default_rng(0)
    state = np.zeros((5, 2 + (2 * 64 + 3 + 1) * bool(more)), np.float32)
    for _ in range(4):
        seen, reward = np.float32(rng.normal(size=(5, 3))), np.float32(rng.normal(0, 9, 5))
        action, state, value = serve([seen, reward, state])
        assert value == pytest.approx(agent.value(seen, reward=reward), abs=1e-4, rel=1e-4)
        assert action == pytest.approx(agent.act(seen, reward=reward), abs=1e-5)
    with pytest.raises((ValueError, TypeError, RuntimeError, AssertionError)):
        serve([seen, state])


@pytest.mark.thorough
def test_agents_with_unlike_spaces_train_and_are_evaluated():
    run = train_serially(env="tests.toy_games:Unlike", last_action=True, history=2)
    assert (run.status, run.restarts) == ("finished", 0) and run.gradient_steps
    assert axiomrl.evaluate("run", episodes=3)["episodes"] == 3
