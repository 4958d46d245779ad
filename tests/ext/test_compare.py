"""The differences and the probabilities of improvement that compare gives, on made-up runs."""

import csv
import re
from pathlib import Path

import numpy as np
import pytest
from rliable import metrics as rliable
from scipy import stats

import axiomrl
from axiomrl import SettingsError
from axiomrl_ext.intervals import difference, interquartile_mean, probability_of_improvement
from axiomrl_ext.plot_comparison import draw
from tests.commands import axiomrl_command
from tests.ext.test_results import compared, make_run


def make_arms(env="CartPole-v1", **arms):
    for label, scores in arms.items():
        for seed, score in enumerate(scores):
            make_run([score], label=label, seed=seed, env=env)


def columns(result, *keys):
    return [tuple(row[key] for key in keys) for row in result["comparisons"]]


def test_the_probability_is_rliables_with_ties_and_unequal_arms():
    rng = np.random.default_rng(0)
    arm, baseline = rng.integers(1, 5, (7, 3)), rng.integers(0, 4, (4, 3))
    found = probability_of_improvement(arm.T.tolist(), baseline.T.tolist())
    assert found.value == pytest.approx(rliable.probability_of_improvement(arm, baseline))


def test_three_runs_that_all_win_give_no_certainty(capsys):
    make_arms(new=[500] * 3, old=[0.1] * 3)
    (row,) = compared(capsys)["comparisons"]
    # Mid-p: half the chance of three wins is 2.5%.
    assert (row["probability_low"] ** 3 / 2, row["probability_high"]) == pytest.approx((0.025, 1))
    assert (row["difference"], row["difference_low"], row["probability"]) == (499.9, None, 1)


def test_a_difference_from_a_constant_has_students_interval():
    make_arms(new=[4, 6, 11], old=[1, 1])
    expected = stats.ttest_1samp([3, 5, 10], 0).confidence_interval()
    assert columns(axiomrl.compare("runs"), "difference_low", "difference_high") == [pytest.approx(expected)]


def test_the_best_arm_meets_each_other_unless_a_baseline_is_named(capsys, caplog):
    make_arms(a=[1, 4], b=[3, 5], c=[0])
    keys = ("setting", "baseline", "difference", "probability")
    assert columns(axiomrl.compare("runs"), *keys) == [("b", "a", 1.5, 0.75), ("b", "c", 4, 1)]
    against_a = axiomrl.compare("runs", baseline=Path("runs/run-0"))
    assert columns(against_a, *keys) == [("b", "a", 1.5, 0.75), ("c", "a", -2.5, 0)]
    assert columns(against_a, "difference_low", "probability_low")[1] == (None, None)
    assert compared(capsys, "--baseline", "a") == against_a
    for baseline in ("d", "runs"):
        with pytest.raises(SettingsError, match="one of the arms that are compared: a; b; c"):
            axiomrl.compare("runs", baseline=baseline)
    make_arms("Acrobot-v1", b=[1], c=[2])
    assert axiomrl.compare("runs", baseline="a")["comparisons"] == against_a["comparisons"]
    assert "a has no run on Acrobot-v1" in caplog.text


def test_lower_can_be_better_and_normalising_averages_the_envs():
    make_arms(quick=[10, 30], slow=[20, 50])
    make_arms("Acrobot-v1", slow=[2, 3], quick=[1, 1])
    keys = ("env", "setting", "difference", "probability")
    assert columns(axiomrl.compare("runs", minimize=True), *keys) == [
        ("Acrobot-v1", "quick", -1.5, 1),
        ("CartPole-v1", "quick", -15, 0.75),
    ]
    gain = stats.trim_mean([1, 0.5, 1, 1], 0.25) - stats.trim_mean([0.75, 0, 0.5, 0], 0.25)
    pooled = axiomrl.compare("runs", minimize=True, normalize=True)
    assert columns(pooled, *keys) == [(None, "quick", gain, 0.875)]


def test_envs_of_one_name_get_titles_that_tell_them_apart(capsys):
    titles = {
        "/home/me/new/maze.py:Maze": "new/maze.py:Maze",
        "/home/me/old/maze.py:Maze": "old/maze.py:Maze",
        "/home/me/rooms.py:Maze": "rooms.py:Maze",
        "ALE/Pong-v5": "ALE/Pong-v5",
        "envpool:Hopper-v4": "Hopper-v4",
    }
    for env in titles:
        make_run([1], env=env)
    axiomrl_command("compare", "runs")
    printed = re.findall("(.*): episode_return", capsys.readouterr().out)
    compared_on = [axes.get_title("left") for axes in draw(axiomrl.compare("runs")).axes[::3]]
    plotted_on = [axes.get_title() for axes in axiomrl.plot("runs").axes]
    assert printed == compared_on == plotted_on == list(titles.values())


@pytest.mark.parametrize("steps", ["abc", "-1", 0])
def test_a_bad_step_is_refused_under_its_own_flag(steps):
    with pytest.raises(SettingsError, match=r"^--steps must be a whole number"):
        axiomrl.compare("runs", steps=steps)


@pytest.mark.thorough
def test_runs_that_share_no_step_are_refused_with_advice_that_can_be_followed():
    make_run([1], seed=1)
    make_run([None, 2], seed=2)
    with pytest.raises(SettingsError, match=r"run-1 has its first value at step 200.* step 100 only; train"):
        axiomrl.compare("runs")


def test_runs_with_withheld_text_are_seeds_of_one_arm_only_under_one_label():
    for seed, lr in enumerate([0.1, 0.2, 0.1]):
        make_run([seed], seed=seed, lr=lr, env_kwargs={"level": "<withheld>"})
    runs = sorted(Path("runs").iterdir())
    assert [row["runs"] for row in axiomrl.compare(runs[:2])["settings"]] == [1, 1]
    with pytest.raises(SettingsError, match=r"withheld.* --labels"):
        axiomrl.compare(runs)
    assert sorted(row["runs"] for row in axiomrl.compare(runs, labels=[*"aba"])["settings"]) == [1, 2]


def test_the_table_the_picture_and_the_csv_file_hold_the_same_numbers(capsys):
    make_arms(**{"$\\x$": [3, 5, 10], "[/red]": [1, 2, 4]})
    result = axiomrl.compare("runs", "pairs.csv")
    (row,) = result["comparisons"]
    assert list(csv.DictReader(Path("pairs.csv").read_text().splitlines())) == [
        {key: str(value) for key, value in row.items()}
    ]
    axiomrl_command("compare", "runs", "--output", "arms.svg")
    printed = " ".join(capsys.readouterr().out.split())
    assert (
        f"$\\x$ vs [/red] +3.667 {row['difference_low']:.4g} to {row['difference_high']:.4g} 0.89" in printed
    )
    assert "$\\x$ vs [/red]" in Path("arms.svg").read_text()
    for axes, key in zip(draw(result).axes[1:], ("difference", "probability"), strict=True):
        assert list(axes.lines[-1].get_xdata()) == [row[key]]
        assert list(axes.collections[0].get_segments()[0][:, 0]) == [row[f"{key}_low"], row[f"{key}_high"]]


@pytest.mark.parametrize(
    ("envs", "runs", "spreads", "gain"),
    [
        (1, (3, 3), (1, 1), 2),
        (1, (2, 10), (3, 1), 1),
        (1, (3, 3), (1, 0), 1.6),
        (1, (10, 10), (1, 1), 0),
        (1, (30, 30), (1, 3), 2),
        (3, (3, 3), (1, 2), 1),
    ],
)
@pytest.mark.thorough_after(2)
def test_the_intervals_hold_the_truth_as_often_as_they_say(envs, runs, spreads, gain):
    rng, held = np.random.default_rng(0), []
    for _ in range(400):
        arm, baseline = map(np.ndarray.tolist, map(rng.normal, (gain, 0), spreads, [(envs, n) for n in runs]))
        apart = difference(interquartile_mean(arm), interquartile_mean(baseline))
        chance = probability_of_improvement(arm, baseline)
        true_chance = stats.norm.cdf(gain / np.hypot(*spreads))
        held.append((apart.low <= gain <= apart.high, chance.low <= true_chance <= chance.high))
    assert np.mean(held, 0).min() >= 0.925
