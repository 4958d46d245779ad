"""An .npz of the usual arrays gives the transitions that it holds, or says what is wrong with it."""

from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces

import axiomrl
from axiomrl.config.settings import Config
from axiomrl.envs.spaces.layout import Layout
from axiomrl.storage.datasets import read_dataset
from tests.commands import axiomrl_command
from tests.running import train_serially

LAYOUT = Layout.of(spaces.Box(0, 99, (1,)), spaces.Discrete(2), {})
# Three episodes: one that terminates, one that times out, and one that the file cuts off.
D4RL = {
    "observations": np.float32([[0], [1], [10], [11], [20], [21]]),
    "next_observations": np.float32([[1], [2], [11], [12], [21], [22]]),
    "actions": np.array([0, 1, 1, 0, 0, 1]),
    "rewards": np.arange(6.0),
    "terminals": np.arange(6) == 1,
    "timeouts": np.arange(6) == 3,
}
# The observation, the action, the reward, the next observation, and whether anything follows that.
STEPS = [
    (0, 0, 0, 1, 1),
    (1, 1, 1, 2, 0),
    (10, 1, 2, 11, 1),
    (11, 0, 3, 12, 1),
    (20, 0, 4, 21, 1),
    (21, 1, 5, 22, 1),
]


def read(arrays, layout=LAYOUT, **settings):
    np.savez("data.npz", **{name: values for name, values in arrays.items() if values is not None})
    replay = read_dataset(Config(**{"algo": "cql", "dataset": "data.npz"} | settings), layout)
    return replay.transitions(replay.draw(torch.rand(2, 500).double()).unique(), 1, 1)


def steps_in(arrays, **settings):
    batch = read(arrays, **settings)
    columns = (
        batch.rows["observation"],
        batch.action,
        batch.reward,
        batch.next_rows["observation"],
        batch.discount,
    )
    return list(zip(*(values.flatten().tolist() for values in columns), strict=True))


def test_the_ways_that_libraries_store_the_same_steps_all_give_them():
    short = {"obs": "observations", "next_obs": "next_observations", "acts": "actions", "rews": "rewards"}
    ways = [
        D4RL,
        D4RL | {"timeouts": None},
        D4RL | {"terminals": None, "dones": D4RL["terminals"] | D4RL["timeouts"]},
        D4RL | {"infos/qpos": np.zeros(3), "infos": np.array([{}])},
        {name: np.float64(values).reshape(6, 1) for name, values in D4RL.items()},
        {theirs: D4RL[ours] for theirs, ours in short.items()} | {"terminations": D4RL["terminals"]},
    ]
    assert [steps_in(arrays) for arrays in ways] == [STEPS] * len(ways)


def test_without_next_observations_only_the_steps_that_lead_nowhere_known_are_dropped():
    assert steps_in(D4RL | {"next_observations": None}) == [STEPS[0], (1, 1, 1, 1, 0), STEPS[2], STEPS[4]]


def test_rows_in_no_order_stay_single_steps():
    order = [3, 0, 5, 2, 4, 1]
    shuffled = {name: values[order] for name, values in D4RL.items()} | {"timeouts": None}
    assert sorted(steps_in(shuffled)) == STEPS


@pytest.mark.parametrize("setting", [{"finite_horizon": True}, {"last_action": True}])
def test_a_cut_that_may_be_no_time_limit_is_refused_where_that_matters(setting):
    assert len(steps_in(D4RL, **setting)) == 6
    with pytest.raises(axiomrl.SettingsError, match=r"no array timeouts.*must know where episodes"):
        read(D4RL | {"timeouts": None}, **setting)


def test_a_finite_horizon_ends_at_time_limits_and_not_at_the_files_end():
    assert [step[-1] for step in steps_in(D4RL, finite_horizon=True)] == [1, 0, 1, 0, 1, 1]


def test_next_observations_are_never_passed_over_for_want_of_next_masks():
    masked = Layout.of(spaces.Box(0, 99, (1,)), spaces.Discrete(2), {"action_mask": None})
    with pytest.raises(axiomrl.SettingsError, match="no array next_action_masks"):
        read(D4RL | {"action_masks": np.ones((6, 2))}, masked)


def test_a_key_may_hold_a_dot():
    layout = Layout.of(spaces.Dict({"arm.angle": spaces.Box(0, 99, (1,))}), spaces.Discrete(2), {})
    arrays = {name.replace("observations", "observations/arm.angle"): values for name, values in D4RL.items()}
    assert read(arrays, layout).reward.tolist() == D4RL["rewards"].tolist()


def test_what_a_run_never_reads_may_be_missing():
    assert len(steps_in(D4RL | {"rewards": None}, algo="bc")) == 6
    only_seen = {"algo": "ppo", "dataset": None, "imitate": "data.npz", "imitate_actions": False}
    assert len(steps_in(D4RL | {"rewards": None, "actions": None}, **only_seen)) == 6


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"observations": None}, "no array observations, only next_observations, actions"),
        ({"rewards": None}, "no array rewards"),
        (
            {"terminals": None, "timeouts": None, "dones": D4RL["terminals"]},
            "no array terminals.*`dones` alone",
        ),
        ({"timeouts": None, "next_observations": None}, "no array timeouts"),
        ({"actions": D4RL["actions"][:5]}, "actions has 5 rows, but observations has 6"),
        ({"actions": np.zeros((6, 2))}, r"a row of actions has the shape \(2,\)"),
        ({"actions": 2 * D4RL["actions"]}, "2 in action, outside its space, at step 1 of episode 0"),
        ({"timeouts": np.zeros(6)}, r"next_observations\[3\] is not observations\[4\]"),
        ({"terminals": np.full(6, 0.5)}, r"terminals\[0\] is 0.5"),
        ({"rewards": np.full(6, np.nan)}, "NaN in the reward"),
        ({"obs": D4RL["observations"]}, "both observations and obs"),
        ({"actions": np.array([{}] * 6)}, "actions must hold numbers"),
    ],
)
def test_arrays_that_are_missing_or_do_not_line_up_are_named(changes, words):
    with pytest.raises(axiomrl.SettingsError, match=words):
        read(D4RL | changes)


def test_a_file_that_is_missing_or_no_npz_or_has_no_env_is_refused():
    np.savez("data.npz", **D4RL)
    Path("text.npz").write_text("observations")
    for name, words in {
        "gone.npz": "No such file",
        "text.npz": "as an .npz file",
        "data.npz": "give --env",
    }.items():
        with pytest.raises(axiomrl.SettingsError, match=words):
            train_serially(algo="bc", dataset=name)


def test_a_recording_with_keys_and_masks_is_learned_from_and_never_overwritten():
    env = {"env": "tests.toy_envs:EitherActions", "env_kwargs": {"box": False, "masked": True, "ids": True}}
    train_serially(**env, total_steps=32)
    axiomrl_command("record", "run", "--dataset", "data.npz", "--episodes", 20, "--stochastic")
    stored = np.load("data.npz")
    assert stored["observations/place"].shape == (100, 2) and not stored["next_action_masks"][:, 2].any()
    assert stored["rewards"].tolist() == stored["actions"].tolist()
    own = {
        "total_steps": 3000,
        "batch_size": 32,
        "gamma": 0,
        "lr": 0.01,
        "eval_every": 10**6,
        "eval_episodes": 2,
    }
    assert train_serially(**env, algo="cql", dataset="data.npz", run_dir="offline", **own).episode_return == 5
    with pytest.raises(axiomrl.SettingsError, match="exists already"):
        axiomrl_command("record", "run", "--dataset", "data.npz")
