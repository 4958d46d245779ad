import json
import shutil
import string
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

import axiomrl
from axiomrl.storage.folder import read_lines
from tests.algorithms.spies import joined, spy_on
from tests.awkward_envs import Cue
from tests.commands import axiomrl_command
from tests.probes import Quiz
from tests.running import ROOT, metrics_of, train_serially, weights_of

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")
QUICK = {"batch_size": 64, "hidden": 32, "lr": 0.01, "total_steps": 12_000, "eval_every": 10**6}


@pytest.fixture(autouse=True)
def own_datasets(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))


def write_without_env(name, episodes):
    observations, actions = spaces.Box(0, 1, (1,)), spaces.Box(0, 10, (1,))
    minari.create_dataset_from_buffers(name, episodes, observation_space=observations, action_space=actions)


def one_step(action, reward):
    return EpisodeBuffer(
        observations=np.ones((2, 1), np.float32),
        actions=np.full((1, 1), action, np.float32),
        rewards=[reward],
        terminations=[True],
        truncations=[False],
    )


def two_steps(action, reward):
    """From [0] to [1] for nothing, whatever is done; there the action earns the reward, and ends it."""
    return EpisodeBuffer(
        observations=np.float32([[0], [1], [1]]),
        actions=np.float32([[5], [action]]),
        rewards=[0.0, reward],
        terminations=[False, True],
        truncations=[False, False],
    )


def test_minari_opens_a_recording_whose_episodes_replay_in_its_env():
    axiomrl_command(
        "record", ROOT / "tests/fixtures/format-3", "--dataset", "pole/ours-v0", "--episodes", 3, "--seed", 5
    )
    dataset = minari.load_dataset("pole/ours-v0")
    env, first = dataset.recover_environment(), dataset[0]
    seen = [env.reset(seed=5)[0], *(env.step(action)[0] for action in first.actions)]
    assert dataset.total_episodes == 3
    assert np.array_equal(seen, first.observations)
    assert (first.terminations | first.truncations).tolist() == [False] * (len(first) - 1) + [True]
    with pytest.raises(axiomrl.SettingsError, match="exists already"):
        axiomrl_command("record", ROOT / "tests/fixtures/format-3", "--dataset", "pole/ours-v0")
    assert minari.load_dataset("pole/ours-v0").total_episodes == 3


@pytest.mark.thorough
def test_a_dataset_from_minaris_own_collector_is_cloned_and_carried_into_appo():
    env = minari.DataCollector(gym.make("CartPole-v1", max_episode_steps=100))
    for seed in range(5):
        observation, ended = env.reset(seed=seed)[0], False
        while not ended:
            observation, _, terminated, truncated, _ = env.step(int(observation[2] + observation[3] > 0))
            ended = terminated or truncated
    env.create_dataset("pole/theirs-v0")
    run = train_serially(**QUICK, algo="bc", dataset="pole/theirs-v0", run_dir="clone")
    assert (run.episode_return, run.steps) == (100, 64 * run.gradient_steps)
    assert json.loads(Path("clone/evaluations.jsonl").read_text())["mean_return"] == 100
    assert axiomrl.train(run_dir="clone", total_steps=13_000).steps > run.steps
    tuned = train_serially(env="CartPole-v1", init_from="clone", lr=1e-9, total_steps=5000)
    assert tuned.episode_return > 100
    assert weights_of("run").shape == weights_of("clone").shape


@pytest.mark.parametrize("probe", ["NestedObservation", "GridActions", "SparseMask"])
@pytest.mark.thorough
def test_a_clone_acts_as_the_recorded_policy_does_in_any_spaces(probe):
    train_serially(env=f"tests.probes:{probe}", run_dir="teacher", hidden=[])
    axiomrl_command("record", "teacher", "--dataset", "quiz-v0", "--episodes", 12)
    train_serially(**QUICK, algo="bc", dataset="quiz-v0", eval_episodes=1)
    teacher, clone, episode = axiomrl.load("teacher"), axiomrl.load("run"), minari.load_dataset("quiz-v0")[0]

    def row(nest, at):
        if isinstance(nest, dict):
            return {key: row(each, at) for key, each in nest.items()}
        return tuple(row(each, at) for each in nest) if isinstance(nest, tuple) else nest[at]

    for at in range(len(episode)):
        seen = row(episode.observations, at), row(episode.infos or {}, at).get("action_mask")
        assert np.array_equal(clone.act(*seen), teacher.act(*seen))


@pytest.mark.thorough
def test_iql_prefers_the_better_action_where_bc_takes_the_mean(caplog):
    write_without_env("mixed-v0", [two_steps(2, 0.0), two_steps(8, 1.0)] * 5)
    settings = {key: value for key, value in QUICK.items() if key != "eval_every"} | {
        "target_rate": 0.1,
        "gamma": 0.5,
        "total_steps": 25_000,
    }
    clone, iql = (
        axiomrl.load(train_serially(**settings, algo=algo, dataset="mixed-v0", run_dir=algo).dir)
        for algo in ("bc", "iql")
    )
    assert clone.act([1]) == pytest.approx([5], abs=0.3)
    assert iql.act([1]) == pytest.approx([8], abs=0.3)
    assert iql.value([1]) == pytest.approx(0.7, abs=0.05)  # the 0.7 expectile of 0 and 1
    assert iql.value([0]) == pytest.approx(0.5 * 0.7, abs=0.05)  # which only a bootstrap brings here
    assert "no evaluation" in caplog.text


@pytest.mark.parametrize(("reward_clip", "learned"), [(None, {-7, 0.5, 3}), (2, {-2, 0.5, 2})])
def test_a_datasets_rewards_are_clipped_if_asked(reward_clip, learned, monkeypatch):
    write_without_env("paid-v0", [one_step(5, reward) for reward in (-7.0, 0.5, 3.0)])
    minibatches = spy_on("iql", monkeypatch)
    train_serially(algo="iql", dataset="paid-v0", reward_clip=reward_clip, hidden=8, batch_size=64)
    assert set(joined(minibatches).reward.tolist()) == learned


@pytest.mark.parametrize("is_finite", [False, True])
def test_a_datasets_time_out_is_a_true_end_under_a_finite_horizon(is_finite, monkeypatch):
    write_without_env("cut-v0", [replace(one_step(5, 1.0), terminations=[False], truncations=[True])])
    minibatches = spy_on("iql", monkeypatch)
    train_serially(algo="iql", dataset="cut-v0", finite_horizon=is_finite, batch_size=4, total_steps=4)
    assert (joined(minibatches).discount == 0).all() == is_finite


@pytest.mark.thorough
def test_another_dataset_of_the_same_name_is_a_change():
    steps = [0]
    for action in (1, None, 2):
        if action:
            shutil.rmtree("datasets", ignore_errors=True)
            write_without_env("mine/one-v0", [one_step(action, 1)])
        steps.append(train_serially(algo="bc", dataset="mine/one-v0", total_steps=steps[-1] + 1).steps)
    changes = read_lines(Path("run/changes.jsonl"))
    assert [line["steps"] for line in changes if line["setting"] == "content of dataset"] == [steps[2]]


def test_a_missing_spoiled_or_mismatched_dataset_is_refused():
    write_without_env("spoiled-v0", [one_step(2, 0.0), one_step(np.nan, 1.0)])
    cases = {
        "there is no dataset spoilt-v0 .* did you mean 'spoiled-v0'": {"dataset": "spoilt-v0"},
        "NaN in the reward or the action, at step 0 of episode 1": {"dataset": "spoiled-v0"},
        "--algo sac needs --env": {"dataset": "spoiled-v0", "algo": "sac"},
        "differ from those of CartPole-v1": {"dataset": "spoiled-v0", "env": "CartPole-v1"},
        "appo does not take --dataset, which is for bc, cql, crossq": {
            "dataset": "spoiled-v0",
            "algo": "appo",
        },
    }
    for message, settings in cases.items():
        with pytest.raises(axiomrl.SettingsError, match=message):
            train_serially(**{"algo": "bc"} | settings)
    assert not Path("run").exists()


@pytest.mark.parametrize("env", ["MiniGrid-Empty-5x5-v0", "VizdoomBasic-v1"])
def test_minari_recovers_the_env_of_a_familys_recording(env):
    train_serially(env=env, num_envs=1, minibatches=1, total_steps=8)
    axiomrl_command("record", "run", "--dataset", "ours-v0", "--episodes", 1)
    dataset = minari.load_dataset("ours-v0")
    with closing(dataset.recover_environment()) as recovered:
        seen = recovered.reset(seed=0)[0]
    assert all(np.array_equal(seen[key], part[0]) for key, part in dataset[0].observations.items())


@pytest.mark.thorough
def test_a_minigrid_dataset_from_minaris_own_collector_is_evaluated():
    text = spaces.Text(99, charset=string.printable)
    env = gym.make("minigrid:MiniGrid-Empty-5x5-v0")
    env = minari.DataCollector(env, observation_space=spaces.Dict({**env.observation_space, "mission": text}))
    env.reset(seed=0)
    for action in (2, 2, 1, 2, 2):
        env.step(action)
    env.create_dataset("theirs-v0")
    assert train_serially(**QUICK, algo="bc", dataset="theirs-v0").episode_return == pytest.approx(0.955)


@pytest.mark.parametrize("accident", ["nan", "stop", "full disk"])
def test_a_recording_that_fails_leaves_no_dataset(accident, monkeypatch):
    def pay(env, action):
        if env.age > 15 and accident == "stop":
            raise KeyboardInterrupt
        return np.nan if env.age > 15 and accident == "nan" else 1

    train_serially(env=Cue)
    monkeypatch.setattr(Cue, "pay", pay)
    if accident == "full disk":
        monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=4096))
    with pytest.raises((axiomrl.RunError, KeyboardInterrupt), match=r"NaN|too full|^$"):
        axiomrl_command("record", "run", "--dataset", "cut-v0", "--episodes", 3)
    assert not list(Path("datasets").iterdir())


@pytest.mark.parametrize("file", ["metadata.json", "main_data.hdf5"])
def test_a_damaged_dataset_is_named(file):
    write_without_env("torn-v0", [one_step(2, 0.0)])
    Path("datasets/torn-v0/data", file).write_text("")
    with pytest.raises(axiomrl.SettingsError, match=r"torn-v0.* damaged"):
        train_serially(algo="bc", dataset="torn-v0")


@pytest.mark.parametrize("placement", [{}, {"population": 2, "prioritized": True}, {"serial": False}])
@pytest.mark.thorough_after(1)
def test_a_replay_algorithm_learns_from_a_dataset_what_its_env_never_pays(placement):
    """The dataset pays for one action, in a state that the env never shows."""
    episodes = [
        EpisodeBuffer(
            observations=np.zeros((2, 3), np.float32),
            actions=np.array([action]),
            rewards=[5.0 * (action == 2)],
            terminations=[True],
            truncations=[False],
        )
        for action in range(3)
    ]
    minari.create_dataset_from_buffers(
        "shown-v0", episodes, observation_space=Quiz.observation_space, action_space=Quiz.action_space
    )
    settings = {"algo": "dqn", "env": "tests.probes:Quiz", "dataset": "shown-v0", "gamma": 0, "lr": 0.01}
    settings |= {"hidden": 32, "batch_size": 32, "learning_starts": 100, "replay_ratio": 0.25}
    run = train_serially(**settings | placement, total_steps=1500)
    agent = axiomrl.load(run.dir)
    assert (agent.act(np.zeros(3)), agent.value(np.zeros(3))) == (2, pytest.approx(5, abs=0.3))
    assert [agent.act(cue) for cue in np.eye(3)] == [0, 1, 2]
    assert metrics_of("run")[-1]["episodes"] > 100


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"actions": np.float32([[5], [12]])},
            "12.0 in action, outside its space, at step 1.*--clip-dataset",
        ),
        ({"terminations": [True, True]}, "a termination that further steps follow, at step 0"),
        ({"truncations": [True, False]}, "a truncation that further steps follow, at step 0"),
        ({"observations": np.float32([[0], [1]])}, "its observations are not those of 2 steps"),
    ],
)
def test_a_dataset_that_contradicts_itself_is_refused(changes, message):
    write_without_env("odd-v0", [replace(two_steps(2, 0.0), **changes)])
    with pytest.raises(axiomrl.SettingsError, match=message):
        train_serially(algo="bc", dataset="odd-v0")


def test_a_datasets_actions_are_clipped_if_asked(monkeypatch):
    write_without_env("wide-v0", [one_step(action, 0.0) for action in (-3, 5, 12)])
    minibatches = spy_on("bc", monkeypatch)
    train_serially(algo="bc", dataset="wide-v0", clip_dataset=True, hidden=8, batch_size=64)
    assert set(joined(minibatches).action.flatten().tolist()) == {-1, 0, 1}


@pytest.mark.parametrize(("action", "message"), [(3, "3 in action, outside"), (2, "its own mask forbids")])
def test_a_choice_outside_its_space_or_its_mask_is_refused(action, message):
    seen = spaces.Dict(cue=spaces.Box(0, 1, (1,)), action_mask=spaces.MultiBinary(3))
    rows = {"cue": np.ones((2, 1), np.float32), "action_mask": np.int8([[1, 1, 0]] * 2)}
    episode = replace(one_step(0, 0.0), observations=rows, actions=np.array([action]))
    minari.create_dataset_from_buffers(
        "odd-v0", [episode], observation_space=seen, action_space=spaces.Discrete(3)
    )
    with pytest.raises(axiomrl.SettingsError, match=message):
        train_serially(algo="bc", dataset="odd-v0")
