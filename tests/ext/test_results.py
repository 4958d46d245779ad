"""plot and compare, on made-up runs."""

import json
from pathlib import Path

import numpy as np
import pytest
from rliable import metrics as rliable
from scipy import stats

import axiomrl
from axiomrl import SettingsError
from axiomrl.config.files import lasting_settings
from axiomrl.config.parsing import as_yaml
from axiomrl.config.settings import Config
from axiomrl.experiment.analysis.curves import by_setting, read_curves
from axiomrl_ext.intervals import interquartile_mean
from axiomrl_ext.plot import band
from tests.commands import axiomrl_command


def make_run(returns, **settings):
    """A point every 100 steps and 2 seconds, and a last line that is still being written."""
    folder = Path("runs") / f"run-{len(list(Path('runs').glob('*')))}"
    folder.mkdir(parents=True)
    (folder / "config.yaml").write_text(as_yaml(lasting_settings(Config(**settings))))
    lines = [
        {"steps": 100 * at, "seconds": 2 * at, "episode_return": each} for at, each in enumerate(returns, 1)
    ]
    (folder / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines) + '{"steps": 9')


def compared(capsys, *flags):
    axiomrl_command("compare", "runs", "--json", *flags)
    return json.loads(capsys.readouterr().out)


@pytest.mark.thorough
def test_compare_has_a_table_for_each_env_unless_it_normalises_as_rliable_does(capsys):
    scores = {
        algo: np.random.default_rng(len(algo)).lognormal(size=(7, 2)) * [1, 1000] for algo in ("appo", "ppo")
    }
    for algo, table in scores.items():
        for (seed, task), score in np.ndenumerate(table):
            make_run([score], algo=algo, seed=seed, env=f"Task{task}-v0")
    assert {(row["setting"], row["env"]): row["iqm"] for row in compared(capsys)["settings"]} == {
        (algo, f"Task{task}-v0"): pytest.approx(stats.trim_mean(table[:, task], 0.25))
        for algo, table in scores.items()
        for task in range(2)
    }
    every = np.vstack(list(scores.values()))
    assert {row["setting"]: row["iqm"] for row in compared(capsys, "--normalize")["settings"]} == {
        algo: pytest.approx(rliable.aggregate_iqm((table - every.min(0)) / np.ptp(every, 0)))
        for algo, table in scores.items()
    }
    make_run([1], algo="a2c", env="Task0-v0")
    with pytest.raises(SettingsError, match="a2c has no run on Task1-v0"):
        compared(capsys, "--normalize")


@pytest.mark.parametrize(("envs", "seeds"), [(1, 2), (1, 3), (1, 4), (1, 5), (1, 10), (3, 3)])
def test_an_interval_holds_the_truth_as_often_as_it_says(envs, seeds):
    draws = np.random.default_rng(0).normal(size=(400, envs, seeds))
    found = [interquartile_mean(strata.tolist()) for strata in draws]
    assert 0.925 <= np.mean([row.low <= 0 <= row.high for row in found]) < 0.997


def test_seeds_that_overshoot_their_steps_unequally_are_compared_and_drawn_as_one(capsys):
    for seed in range(4):
        make_run([None] * seed + [seed], seed=seed, total_steps=90)
    assert [(row["runs"], row["iqm"]) for row in compared(capsys)["settings"]] == [(4, 1.5)]
    assert [list(line.get_ydata()) for line in axiomrl.plot("runs").axes[0].lines] == [[1.5]]
    assert sum(len(line.get_ydata()) for line in axiomrl.plot("runs", x="time").axes[0].lines) == 4


def test_runs_of_unequal_length_are_compared_where_all_have_been(capsys, caplog):
    make_run([None, 1, 50, 90], lr=0.1)
    make_run([2, 3], lr=0.2, total_steps=200)
    make_run([None], lr=0.3)
    result = compared(capsys)
    assert result["steps"] == {"CartPole-v1": 200}
    assert [(row["setting"], row["iqm"], row["low"]) for row in result["settings"]] == [
        ("lr=0.2", 3, None),
        ("lr=0.1", 1, None),
    ]
    assert "Leaving out" in caplog.text
    assert [row["iqm"] for row in compared(capsys, "--normalize")["settings"]] == [1, 0]
    with pytest.raises(SettingsError, match="step 200 only"):
        compared(capsys, "--steps", "3e2")
    with pytest.raises(SettingsError, match="did you mean 'episode_return'"):
        compared(capsys, "--metric", "episode_returns")


@pytest.mark.parametrize(
    ("runs", "sizes"),
    [
        ([{"seed": 1}, {"seed": 2, "num_workers": 8, "total_steps": 9}], {"appo": 2}),
        ([{"num_workers": 8}, {"num_workers": 32}], {"num_workers=8": 1, "num_workers=32": 1}),
        ([{"algo": "a2c", "epochs": 1}, {"seed": 1}, {"seed": 2}], {"a2c": 1, "appo": 2}),
    ],
)
def test_seeds_of_one_setting_are_grouped_under_what_tells_the_groups_apart(runs, sizes):
    for settings in runs:
        make_run([1], **settings)
    groups = by_setting(read_curves([Path("runs")], "episode_return"))
    assert {label: len(own) for label, own in groups.items()} == sizes


def test_the_band_is_students_interval_and_longer_runs_go_on_by_themselves():
    for seed, returns in enumerate([[0, 1], [0, 2, 5], [0, 6, 7]]):
        make_run(returns, seed=seed)
    grid, mean, low, high, counts = band(read_curves([Path("runs")], "episode_return"), "steps")
    (at,) = np.flatnonzero(grid == 200)
    expected = stats.ttest_1samp([1, 2, 6], 0).confidence_interval()
    assert (low[at], high[at]) == pytest.approx(expected)
    assert (grid[-1], counts[-1], mean[-1]) == (200, 3, 3)
    lines = axiomrl.plot("runs").axes[0].lines
    assert [list(line.get_ydata()) for line in lines] == [[0, 3], [2, 5], [6, 7]]


def test_a_users_text_stays_text_in_pictures_and_tables(capsys):
    for name in ("$\\x$", "[/red]"):
        make_run([1, 2], env_kwargs={"a": name})
    axiomrl_command("plot", "runs", "--output", "figures/curves.svg", "--x", "time")
    assert "[/red]" in Path("figures/curves.svg").read_text()
    axiomrl_command("compare", "runs")
    assert "[/red]" in capsys.readouterr().out
