"""DQN, SAC and TD3 through the engine."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

import axiomrl
from axiomrl.experiment.playing.evaluation import evaluate
from axiomrl.storage.checkpoints import open_checkpoint
from tests.algorithms.spies import joined, spy_on
from tests.commands import axiomrl_command
from tests.probes import TimeLimited
from tests.running import ROOT, metrics_of, train_serially, weights_of

QUICK = {
    "learning_starts": 100,
    "batch_size": 32,
    "hidden": 32,
    "lr": 0.01,
    "target_rate": 0.3,
    "replay_ratio": 0.25,
}
QUICK |= {"lr_schedule": "linear"}


def continuous_time_limited():
    env = TimeLimited()
    env.action_space = spaces.Box(-1, 1, (1,))
    return env


def unbounded():
    return gym.wrappers.ClipAction(gym.make("Pendulum-v1"))


def greedy_return(run="run"):
    return np.mean([episode.episode_return for episode in evaluate(open_checkpoint(run), 64)])


@pytest.mark.parametrize(
    "settings",
    [
        {"algo": "dqn", "env": "tests.probes:TimeLimited", "n_step": 1},
        {"algo": "dqn", "env": "tests.probes:TimeLimited", "n_step": 3, "prioritized": True},
        {"algo": "td3", "env": f"{__name__}:continuous_time_limited", "n_step": 3},
    ],
)
def test_the_value_bootstraps_through_a_time_limit(settings):
    run = train_serially(**QUICK | settings, gamma=0.9, total_steps=1500)
    assert axiomrl.load(run.dir).value([1]) == pytest.approx(10, abs=0.5)


@pytest.mark.thorough
def test_dqn_learns_among_masked_actions_and_exports():
    train_serially(**QUICK, algo="dqn", env="tests.probes:SparseMask", total_steps=3000, gamma=0, n_step=1)
    assert greedy_return() > 0.9
    assert metrics_of("run")[-1]["exploration"] == pytest.approx(0.02)
    axiomrl_command("export", "run", "--output", "q.pt2")


@pytest.mark.parametrize(("algo", "lr"), [("sac", 0.03), ("td3", 0.01)])
@pytest.mark.thorough
def test_it_learns_actions_within_uneven_bounds(algo, lr):
    train_serially(
        **QUICK | {"lr": lr}, algo=algo, env="tests.probes:BoundedActions", total_steps=3200, gamma=0
    )
    assert greedy_return() > 0.85


@pytest.mark.thorough
def test_the_replay_ratio_holds_with_any_workers_and_a_deterministic_run_replays():
    settings = QUICK | {
        "algo": "sac",
        "env": "Pendulum-v1",
        "replay_ratio": 0.1,
        "total_steps": 600,
        "num_workers": 3,
    }
    for serial in (False, True):
        run = train_serially(**settings, deterministic=True, serial=serial, run_dir=str(serial))
        assert run.gradient_steps == pytest.approx(0.1 * (run.steps - 100), abs=1)
    assert torch.equal(weights_of("False"), weights_of("True"))


@pytest.mark.parametrize("saved", [True, False])
def test_a_resume_learns_at_once_only_from_a_saved_replay(saved, caplog):
    first = train_serially(**QUICK, algo="dqn", save_replay=saved, total_steps=200)
    second = axiomrl.train(run_dir="run", total_steps=first.steps + 1)
    assert (second.gradient_steps > first.gradient_steps) == saved != ("filled afresh" in caplog.text)


def drawn_by_dqn(monkeypatch, **settings):
    minibatches = spy_on("dqn", monkeypatch)
    train_serially(
        **QUICK | {"algo": "dqn", "n_step": 1, "replay_ratio": 0.02, "total_steps": 300} | settings
    )
    return joined(minibatches)


def test_dqn_learns_from_pixels():
    quick = QUICK | {"lr": 0.001, "batch_size": 16, "replay_ratio": 0.15, "total_steps": 300}
    agent = axiomrl.load(train_serially(**quick, algo="dqn", env="tests.toy_envs:Pixels", gamma=0).dir)
    for cue in range(3):
        picture = np.zeros((12, 9, 3), np.uint8)
        picture[4 * cue : 4 * cue + 4] = 255
        assert agent.act(picture) == cue


@pytest.mark.thorough
def test_dqn_sees_ataris_stack_move_on_by_one_frame(monkeypatch):
    drawn = drawn_by_dqn(monkeypatch, env="PongNoFrameskip-v4", num_envs=2, batch_size=4)
    stacks, next_stacks = drawn.rows["observation"], drawn.next_rows["observation"]
    assert stacks.shape[1:] == (4, 84, 84)
    assert next_stacks[:, :-1].equal(stacks[:, 1:]) and not next_stacks.equal(stacks)


def test_dqn_in_self_play_pairs_each_move_with_its_own_agents_reward_and_next_turn(monkeypatch):
    drawn = drawn_by_dqn(monkeypatch, env="tests.toy_games:Turns", self_play=True)
    agents, counts = drawn.rows["observation"].unbind(1)
    assert drawn.reward.equal(counts + drawn.action.squeeze(1) / 2)
    assert drawn.next_rows["observation"].equal(torch.stack([agents, counts + 1], 1))


def test_each_member_of_a_population_of_dqns_learns():
    population = {"population": 2, "population_every": 200, "total_steps": 800}
    train_serially(**QUICK | population, algo="dqn", env="tests.probes:Quiz", gamma=0)
    for member in range(2):
        agent = axiomrl.load("run", member=member)
        assert [agent.act(cue) for cue in np.eye(3)] == [0, 1, 2]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"algo": "sac"}, "--algo sac needs Box actions"),
        ({"algo": "td3", "env": f"{__name__}:unbounded"}, "--algo td3 needs Box actions with finite bounds"),
        ({"algo": "dqn", "env": "Pendulum-v1"}, "--algo dqn needs one Discrete action"),
        ({"algo": "fasttd3", "env": "Pendulum-v1", "rnn": "gru"}, "--algo fasttd3 needs --rnn none"),
        ({"algo": "dqn", "lr_schedule": "kl"}, "--lr-schedule kl"),
        ({"algo": "dqn", "replay_size": 10}, "--replay-size must be 72 or more"),
        ({"algo": "dqn", "replay_size": "1e13"}, "--replay-size, or shrink"),
        ({"algo": "dqn", "init_from": ROOT / "tests/fixtures/format-3"}, "another kind of network"),
        ({"algo": "bc"}, "--algo bc needs --dataset"),
    ],
)
def test_what_cannot_work_is_refused_by_name(settings, message):
    with pytest.raises(axiomrl.SettingsError, match=message):
        train_serially(**settings)
    assert not Path("run").exists()


@pytest.mark.parametrize(("learning_starts", "is_told"), [(1000, True), (32, False)])
def test_a_run_that_ends_before_learning_starts_says_so(learning_starts, is_told, caplog):
    run = train_serially(**QUICK | {"algo": "dqn", "total_steps": 64, "learning_starts": learning_starts})
    assert (run.gradient_steps == 0) == is_told == ("Nothing was learned" in caplog.text)
    assert is_told == ("--learning-starts 1,000" in caplog.text)
