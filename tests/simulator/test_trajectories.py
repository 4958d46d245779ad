"""What a simulator's batches hold, against plain loops over what the simulator is known to do."""

import itertools
import logging

import numpy as np
import pytest
import torch
from torch import nn

import axiomrl
from axiomrl.algorithms import PPO
from axiomrl.algorithms.parts.returns import gae
from tests.algorithms.spies import joined, spy_on
from tests.running import metrics_of, train_serially
from tests.simulators import Scripted, TimeLimited

ENVS, ROLLOUT, GAMMA, LAMBDA = 6, 7, 0.9, 0.8
WAYS = {
    "final_obs": {},
    "final_observation": {"finals": "final_observation"},
    "listed": {"finals": "listed"},
    "none": {"finals": ""},
    "next-step": {"mode": "NextStep"},
    "disabled": {"mode": "Disabled"},
}


def steps_of(env):
    """Each step of that env of Scripted: its observation, its reward, the next one, and how it ended."""
    for episode in itertools.count():
        length = 1 + (env + episode) % 5
        for age in range(length):
            ending = "" if age < length - 1 else "truncated" if episode % 2 else "terminated"
            yield (env, episode, age), env + age / 8, (env, episode, age + 1), ending


def value_of(observation):
    env, episode, age = observation
    return 0.3 * env + 0.7 * episode + 1.1 * age * age + 1


def plain_advantages(steps, has_finals):
    """By observation, for one env's steps in one rollout."""
    advantages, later = {}, 0
    for seen, reward, following, ending in reversed(steps):
        if ending == "truncated" and not has_finals:
            following = seen
        bootstrap = 0 if ending == "terminated" else value_of(following)
        later = reward + GAMMA * bootstrap - value_of(seen) + (0 if ending else GAMMA * LAMBDA * later)
        advantages[seen] = later
    return advantages


@pytest.fixture
def batches(monkeypatch):
    seen, update = [], PPO.update

    def noting(self, batch, *rest):
        seen.append({name: each.clone() for name, each in batch.items()})
        return update(self, batch, *rest)

    monkeypatch.setattr(PPO, "update", noting)
    return seen


def train(way, **settings):
    usual = {
        "algo": "ppo",
        "num_envs": ENVS,
        "rollout": ROLLOUT,
        "minibatches": 2,
        "total_steps": 4 * ENVS * ROLLOUT,
    }
    return train_serially(env=Scripted, env_kwargs=WAYS[way], **usual | settings)


@pytest.mark.parametrize("rnn", ["none", "gru"])
@pytest.mark.parametrize("way", WAYS)
def test_returns_equal_a_plain_loop_over_the_steps(way, rnn, batches):
    run = train(way, rnn=rnn)
    scripts, counted = [steps_of(env) for env in range(ENVS)], 0
    for batch in batches:
        assert batch["valid"].shape[1] == ENVS
        values = value_of(batch["observation"].unbind(2)).masked_fill(batch["terminated"], 0)
        advantages = gae(batch["reward"], values, batch["valid"], GAMMA, LAMBDA).advantages
        for env, valid in enumerate(batch["valid"].t()):
            steps = list(itertools.islice(scripts[env], int(valid.sum()) if way == "next-step" else ROLLOUT))
            rows = map(tuple, batch["observation"][valid, env].tolist())
            found = dict(zip(rows, advantages[valid, env].tolist(), strict=True))
            assert found == pytest.approx(plain_advantages(steps, way != "none"), abs=1e-3)
            counted += len(steps)
    assert run.steps == counted


@pytest.mark.parametrize("way", WAYS)
def test_the_learner_has_the_recurrent_state_that_acting_had(way):
    """With any other state the two would give an action different probabilities."""
    train(way, rnn="lstm", lr=1e-12, normalize_obs=False, extra_loss=f"{__name__}:largest_gap", encoder=Loud)
    assert metrics_of("run")[-1]["extra_loss"] < 1e-6


class Loud(nn.Linear):
    def __init__(self, shape):
        super().__init__(shape[0], 16)
        nn.init.normal_(self.weight)


def largest_gap(policy, batch, output):
    return torch.where(batch["valid"], output.log_prob - batch["log_prob"], 0).abs().max().detach()


@pytest.mark.parametrize("way", WAYS)
def test_replay_holds_true_transitions_of_several_steps(way, monkeypatch):
    minibatches = spy_on("dqn", monkeypatch)
    replay = {"learning_starts": 3 * ENVS * ROLLOUT, "replay_ratio": 0.5, "batch_size": 64, "hidden": 4}
    train(way, algo="dqn", n_step=2, gamma=0.5, **replay)
    drawn, lengths = joined(minibatches), set()
    for row, reward, discount, following in zip(
        *(
            each.tolist()
            for each in (
                drawn.rows["observation"],
                drawn.reward,
                drawn.discount,
                drawn.next_rows["observation"],
            )
        ),
        strict=True,
    ):
        (env, episode, age), length = row, 1 + (row[0] + row[1]) % 5
        has_terminated = discount == 0
        made = length - age if has_terminated else {0.5: 1, 0.25: 2}[discount]
        assert has_terminated == (age + made == length and episode % 2 == 0)
        assert reward == sum(0.5**step * (env + (age + step) / 8) for step in range(int(made)))
        stands_in = way == "none" and age + made == length
        assert following == [env, episode, age + made - stands_in]
        lengths.add(made)
    assert lengths == {1, 2}


@pytest.mark.parametrize("way", WAYS)
def test_episodes_and_their_numbers_equal_a_plain_loop(way, batches, monkeypatch):
    monkeypatch.setattr(
        "axiomrl.learner.progress.REPORT_SECONDS", np.inf
    )  # infos are averaged over one report
    train(way)
    by_env = []
    for env in range(ENVS):
        made = (
            sum(int(each["valid"][:, env].sum()) for each in batches) if way == "next-step" else 4 * ROLLOUT
        )
        ends = [seen[2] + 1 for seen, _, _, ending in itertools.islice(steps_of(env), made) if ending]
        by_env.append([(sum(env + age / 8 for age in range(length)), length) for length in ends])
    last = metrics_of("run")[-1]
    returns, lengths = np.transpose([np.mean(episodes, 0) for episodes in by_env])  # each env weighs the same
    assert last["episodes"] == sum(map(len, by_env)) <= 100
    assert (last["episode_return"], last["episode_length"]) == pytest.approx((returns.mean(), lengths.mean()))
    assert (last["info/envs"], last["info/age"]) == pytest.approx((ENVS, lengths.mean()))


@pytest.mark.parametrize("batch_size", [2 * ROLLOUT, 9 * ROLLOUT])
def test_a_batch_may_be_smaller_or_larger_than_a_rollout(batch_size, monkeypatch):
    seen = []
    monkeypatch.setattr(
        "axiomrl.algorithms.APPO.update_on_device",
        lambda _, batch: seen.append(batch) or {"kl": torch.zeros(()), "skipped_steps": torch.zeros(())},
    )
    run = train("final_obs", algo="appo", batch_size=batch_size, total_steps=18 * ROLLOUT)
    rows = [tuple(row) for batch in seen for row in batch["observation"][batch["valid"]].tolist()]
    wanted = [step[0] for env in range(ENVS) for step in itertools.islice(steps_of(env), 3 * ROLLOUT)]
    assert sorted(rows) == wanted and run.steps == len(wanted) == len(seen) * batch_size


def test_a_step_costs_one_row_in_acting_and_one_in_each_epoch():
    Counts.rows = {False: 0, True: 0}
    train_serially(
        env=TimeLimited, env_kwargs={"finals": "final_obs", "limit": 32}, encoder=Counts, critic="shared",
        epochs=3, num_envs=4, rollout=32, total_steps=128,
    )  # fmt: skip
    # The targets' pass also sees each column's one final row, and the row that it bootstraps from.
    assert Counts.rows == {True: 3 * 128, False: 128 + 4 * 34}


class Counts(nn.Linear):
    def __init__(self, shape):
        super().__init__(shape[0], 4)

    def forward(self, values):
        if len(values) > 2:  # two rows are how its size is found
            Counts.rows[torch.is_grad_enabled()] += len(values)
        return super().forward(values)


@pytest.mark.parametrize("memory", [{"rnn": "gru"}, {"history": 3}], ids=str)
def test_a_time_out_with_no_final_observation_bootstraps_from_its_own_value(memory, batches):
    train("none", total_steps=1, **memory)
    (batch,) = batches
    values = axiomrl.load("run").policy(batch).value
    timed_out = batch["final"] & ~batch["terminated"]
    assert timed_out.any() and batch["valid"].roll(1, 0)[timed_out].all()
    assert values[timed_out].tolist() == pytest.approx(values.roll(1, 0)[timed_out].tolist(), abs=1e-6)


def test_a_missing_final_observation_is_said_once(caplog):
    caplog.set_level(logging.INFO, "axiomrl")
    train("final_obs", run_dir="other")
    assert "no final observation" not in caplog.text
    train("none")
    assert caplog.text.count("no final observation") == 1


@pytest.mark.parametrize("finals", ["final_obs", "listed"])
def test_a_final_row_has_a_mask_that_the_simulator_gave(finals, batches):
    class Masked(Scripted):
        info = {"action_mask": torch.tensor([[True, False, True]] * ENVS)}

        def reset(self, **options):
            return super().reset(**options)[0], self.info

        def step(self, action):
            *result, info = super().step(action)
            return *result, info | self.info

    train_serially(env=Masked, env_kwargs={"finals": finals}, algo="ppo", num_envs=ENVS)
    assert all(each["final"].any() and not each["action_mask"][..., 1].any() for each in batches)
