"""History, sets, encoders' settings, and starting from parts of another run."""

import logging

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

import axiomrl
from axiomrl import SettingsError
from axiomrl.algorithms import APPO
from axiomrl.cli.flags import parse_flags
from tests.batches import make_policy
from tests.controls.envs import CLOCK, COINS, EVERY_SOURCE, without_velocities
from tests.running import train_serially

SEEN = []


class Spy(APPO):
    def update(self, batch, *rest):
        SEEN.append({name: each.clone() for name, each in batch.items()})
        return super().update(batch, *rest)


@pytest.mark.parametrize("source", EVERY_SOURCE)
@pytest.mark.thorough_after(3)
def test_every_source_stacks_the_history_and_sums_the_info(source):
    SEEN.clear()
    run = train_serially(**source, algo=Spy, history=3, sum_info="reward")
    for batch in SEEN:
        counts = batch["valid"] | batch["valid"].roll(1, 0)  # with the rows that values are bootstrapped from
        times = batch['observation["time"]'][counts].squeeze(-1)
        assert times.equal((times[:, -1:] + torch.arange(-2, 1)).clamp(min=1))
        assert batch['observation["parity"]'][counts].equal(3 + times.long() % 2)
    assert max(batch['observation["time"]'].max() for batch in SEEN) == 5
    result = axiomrl.evaluate(run, episodes=2)
    assert result["info/reward/a/sum"] == (14 if source is CLOCK else (9 + 14) / 2)
    assert 9 <= run.metrics[-1]["info/reward/a/sum"] <= 14


def test_an_agent_stacks_each_rows_history_as_training_does():
    agent = axiomrl.load(train_serially(**CLOCK, history=3))

    def expected(*stacks):
        times = torch.tensor(stacks)
        return agent.policy.value(
            {'observation["time"]': times[..., None].float(), 'observation["parity"]': 3 + times % 2}
        )

    for times in ([1, 1], [2, 2], [3, 3]):
        agent.act({"time": np.array(times)[:, None], "parity": 3 + np.array(times) % 2})
    agent.reset([False, True])
    values = agent.value({"time": [[4], [1]], "parity": [3, 4]})
    assert values == pytest.approx(expected([2, 3, 4], [1, 1, 1]).numpy())
    with pytest.raises(ValueError, match="remembers 2 episodes"):
        agent.act({"time": [1], "parity": 4})


@pytest.mark.thorough
def test_cartpole_without_velocities_is_solved_with_a_history():
    run = axiomrl.train(
        wrappers=without_velocities, history=4, target_return=475, total_steps=1e6, serial=True
    )
    assert run.episode_return >= 475


@pytest.mark.thorough
def test_a_set_ignores_order_and_padding_and_takes_more_slots():
    run = train_serially(env=COINS, encoder="set", total_steps=2000)
    agent, rng = axiomrl.load(run), np.random.default_rng(0)
    coins = rng.uniform(-1, 1, (3, 2))

    def answers(slots, places):
        table, present = rng.uniform(-2, 2, (slots, 2)), np.isin(range(slots), places)
        table[places] = coins
        seen = {"coins": table, "present": present, "time_left": [9]}
        return [*agent.probabilities(seen), agent.value(seen)]

    assert answers(8, [0, 1, 2]) == pytest.approx(answers(8, [7, 2, 4]), abs=1e-5)
    assert answers(8, [0, 1, 2]) == pytest.approx(answers(20, [19, 0, 11]), abs=1e-5)
    assert answers(8, [0, 1, 2])[-1] != agent.value({"coins": coins, "present": [1, 1, 0], "time_left": [9]})
    statistics = agent.policy.inputs[0].normalizer
    assert statistics.std.shape == (2,) and statistics.std.min() > 0.5  # the padding's zeros would halve it
    assert axiomrl.evaluate(run, 2, env_kwargs={"slots": 20, "coins": 15})["episodes"] == 2


def test_other_spaces_are_refused_with_what_differs():
    run = train_serially(env=COINS)
    with pytest.raises(SettingsError, match=r'observation\["coins"\] has the shape \(9, 2\), not \(8, 2\)'):
        axiomrl.evaluate(run, env_kwargs={"slots": 9})
    with pytest.raises(SettingsError, match=r'observation\["coins"\] is missing.*observation is new'):
        train_serially(init_from=run, env="CartPole-v1", run_dir="other")


class Embedding(nn.Module):
    def __init__(self, shapes, size):
        super().__init__()
        self.table = nn.Embedding(5, size)

    def forward(self, parts):
        assert parts["time"].frac().eq(0).all()
        return self.table(parts["parity"])


def test_an_encoder_gets_its_kwargs_and_raw_parts_and_the_critic_its_own_shape():
    own = {"encoder": Embedding, "encoder_kwargs": {"size": 7}, "raw_keys": ["time", "parity"]}
    policy = axiomrl.load(train_serially(**CLOCK, **own, critic_encoder="mlp", critic_hidden=[5, 3])).policy
    assert (policy.actor.size, policy.critic.size) == (7, 3)
    with pytest.raises(SettingsError, match="does not fit its kwargs"):
        train_serially(**CLOCK, encoder=Embedding, encoder_kwargs={"sise": 7}, run_dir="other")


def test_workers_act_as_the_learner_with_raw_parts_and_another_critic():
    run = train_serially(
        **CLOCK, algo="ppo", raw_keys="parity", rnn="gru", critic_hidden=[5], normalize_obs=False, lr=1e-12
    )
    assert run.metrics[-1]["kl"] < 1e-9


@pytest.mark.parametrize(
    ("settings", "warning"),
    [
        (
            {"critic": "shared", "critic_hidden": [8]},
            "--critic-hidden has no effect: there is no separate critic",
        ),
        ({"rnn_size": 8}, "--rnn-size has no effect: there is no --rnn"),
        ({"n_step": 3}, "--n-step has no effect: appo has no use for that"),
        ({"algo": "dqn", "clip": 0.1}, "--clip has no effect"),
        ({"encoder": "resnet"}, "the observation has no image"),
        ({"hidden": [8], "critic_hidden": [4], "clip": 0.1}, None),
    ],
)
def test_a_setting_that_is_ignored_says_so(settings, warning, caplog):
    train_serially(total_steps=32, **settings)
    assert warning in caplog.text if warning else "no effect" not in caplog.text


def test_a_run_starts_from_the_parts_that_fit(caplog):
    caplog.set_level(logging.INFO, "axiomrl")
    first = axiomrl.load(train_serially(run_dir="first")).policy
    still = {"init_from": "first", "lr": 1e-12, "total_steps": 32, "seed": 1}
    second = axiomrl.load(train_serially(env="Acrobot-v1", init_parts="actor", **still)).policy
    assert torch.allclose(second.actor.encoder.mlp[-1].weight, first.actor.encoder.mlp[-1].weight)
    assert not torch.allclose(second.critic.encoder.mlp[-1].weight, first.critic.encoder.mlp[-1].weight)
    assert (
        "actor.encoder.mlp.0 ([64, 6], not [64, 4])" in caplog.text and "Not asked for: critic" in caplog.text
    )
    with pytest.raises(SettingsError, match="'actr' is none of"):
        train_serially(init_parts="actr", run_dir="third", **still)


def test_exploration_reopens_and_the_greedy_action_stays():
    before = axiomrl.load(train_serially(env="Pendulum-v1", initial_std=0.1, run_dir="first"))
    reopened = {"reopen_exploration": True, "initial_std": 0.8, "lr": 1e-12, "total_steps": 32}
    after = axiomrl.load(train_serially(env="Pendulum-v1", init_from="first", **reopened))
    assert after.probabilities([1, 0, 0]).std == pytest.approx(2 * 0.8)
    assert torch.allclose(after.policy.head.gaussian.mean.weight, before.policy.head.gaussian.mean.weight)


def test_a_set_never_takes_another_sets_mask():
    table = spaces.Box(0, 1, (4, 2))
    with pytest.raises(SettingsError, match=r'which slots of observation\["walls"\]'):
        make_policy(spaces.Dict(coins=table, coin_mask=spaces.MultiBinary(4), walls=table), encoder="set")


@pytest.mark.parametrize(("words", "sizes"), [("8 4", (8, 4)), ("8", (8,)), ("", ()), ("auto", None)])
def test_the_critics_sizes_are_typed_as_the_actors_are(words, sizes):
    assert parse_flags(f"--critic-hidden {words}".split()).critic_hidden == sizes
