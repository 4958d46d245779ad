"""A run's record is true, through resumes, changes of settings and going back."""

import json
import logging
import shutil
from functools import partial
from pathlib import Path

import pytest

import axiomrl
from axiomrl.cli.flags import as_flags
from axiomrl.storage.checkpoints import Checkpoint
from axiomrl.storage.folder import read_lines
from tests import awkward_envs as envs
from tests.commands import axiomrl_command
from tests.envs.test_awkward import QUICK, REPLAY
from tests.running import SMALL, checkpoint_steps, metrics_of, train_serially
from tests.toy_envs import Paid

RUIN = {"extra_loss": envs.collapse, "lr": 0.02, "lr_schedule": "constant"}


def everything_in(folder):
    return {
        file: (file.read_bytes(), file.stat().st_mtime_ns)
        for file in Path(folder).rglob("*")
        if file.is_file()
    }


def scores():
    return [(line["steps"], line["mean_return"]) for line in read_lines(Path("run/evaluations.jsonl"))]


def printed(capsys, *command):
    capsys.readouterr()
    axiomrl_command(*command, "--json")
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize(
    "ending",
    [
        {"total_steps": 200, "eval_every": 100},
        {"total_steps": 10**6, "target_return": 1, "checkpoint_seconds": 0.01},
    ],
)
@pytest.mark.thorough
def test_a_start_that_trains_nothing_writes_nothing(ending, caplog):
    first = train_serially(env=Paid, **ending)
    before = everything_in("run")
    assert train_serially(env=Paid, **ending, keep_checkpoints=1).steps == first.steps
    with pytest.raises(axiomrl.SettingsError, match=r"--lr 0\.5 is not what this run trained with"):
        train_serially(env=Paid, **ending, lr=0.5)
    assert everything_in("run") == before and "to go on" in caplog.text


def broken_loss(policy, minibatch, output):
    raise ArithmeticError


@pytest.mark.parametrize("has_trained", [True, False])
@pytest.mark.thorough
def test_a_flag_that_made_a_start_fail_does_not_stay(has_trained):
    if has_trained:
        train_serially(env=Paid)
    with pytest.raises(axiomrl.RunError, match="ArithmeticError"):
        train_serially(env=Paid, total_steps=400, extra_loss=broken_loss)
    assert train_serially(env=Paid, total_steps=400).status == "finished"
    assert "broken_loss" not in Path("run/config.yaml").read_text()


@pytest.mark.thorough
def test_a_change_is_printed_and_kept_with_its_step_and_goes_back_with_it(caplog):
    caplog.set_level(logging.INFO, "axiomrl")
    first = train_serially(env=Paid, lr=0.001)
    second = axiomrl.train(run_dir="run", total_steps=400, lr=0.01)
    assert "Changing total_steps from 200 to 400, lr from 0.001 to 0.01." in caplog.text
    changes = [
        (line["steps"], line["setting"], line["old"], line["new"])
        for line in read_lines(Path("run/changes.jsonl"))
    ]
    assert changes == [(first.steps, "total_steps", 200, 400), (first.steps, "lr", 0.001, 0.01)]
    Path(f"run/checkpoints/step-{second.steps}.pt").unlink()
    axiomrl.train(run_dir="run", lr=0.001)
    assert [line["setting"] for line in read_lines(Path("run/changes.jsonl"))] == ["total_steps"]


def test_more_steps_do_not_bring_exploration_back():
    first = train_serially(env=envs.Cue, **REPLAY | {"total_steps": 1500})
    axiomrl.train(run_dir="run", total_steps=10**6, max_seconds=0.3)
    later = [line["exploration"] for line in metrics_of("run") if line["steps"] > first.steps]
    assert later == pytest.approx([0.02] * len(later)) and later


def test_a_change_that_would_not_reach_a_populations_members_is_refused():
    train_serially(env=Paid, population=2)
    with pytest.raises(axiomrl.SettingsError, match=r"lr cannot change.*--population-ranges"):
        axiomrl.train(run_dir="run", total_steps=400, lr=0.5)


def test_another_env_in_a_file_of_the_same_name_is_refused_but_a_copy_is_not():
    for folder, name in {"a": "Cue", "b": "Lottery", "c": "Cue"}.items():
        Path(folder).mkdir()
        Path(folder, "env.py").write_text(f"from tests.awkward_envs import {name} as Env")
    train_serially(env="a/env.py:Env")
    with pytest.raises(axiomrl.SettingsError, match="env cannot change"):
        axiomrl.train(run_dir="run", env="b/env.py:Env", total_steps=400)
    assert axiomrl.train(run_dir="run", env="c/env.py:Env", total_steps=400).steps >= 400


def test_a_config_file_that_was_cut_off_is_named():
    train_serially(env=Paid)
    file = Path("run/config.yaml")
    file.write_text(file.read_text().partition("gamma: 0.")[0] + "gamma: 0.")
    with pytest.raises(axiomrl.SettingsError, match=r"config\.yaml is cut off at gamma"):
        axiomrl.train(run_dir="run", total_steps=400)


@pytest.mark.parametrize("evaluating", [{}, {"eval_every": 200}])
@pytest.mark.thorough
def test_best_follows_a_new_task_and_the_old_tasks_is_kept(evaluating, capsys):
    first = train_serially(env=Paid, env_kwargs={"wage": 5}, **evaluating)
    axiomrl.train(run_dir="run", total_steps=1000, env_kwargs={"wage": 2})
    assert Checkpoint.read(Path("run/checkpoints/best.pt")).counters.steps > first.steps
    assert printed(capsys, "eval", "run", "--best")["mean_return"] == 2
    (kept,) = Path("run/checkpoints").glob("best-*.pt")
    assert printed(capsys, "eval", kept)["mean_return"] == 5


@pytest.mark.parametrize("way", ["lambda", "file"])
@pytest.mark.thorough
def test_other_code_under_the_same_name_is_a_new_task(way, launch):
    for steps, wage in ((200, 5), (400, 5), (1400, 2)):
        Path("env.py").write_text(f"from tests.toy_envs import Paid  # {steps}\nmake = lambda: Paid({wage})")
        env = (lambda wage=wage: Paid(wage)) if way == "lambda" else "env.py:make"
        if way == "file":  # which a process imports only once
            assert launch("--env", env, "--total-steps", steps, "--serial", *as_flags(SMALL)).wait() == 0
        else:
            train_serially(env=env, total_steps=steps)
    changes = [line for line in read_lines(Path("run/changes.jsonl")) if line["setting"] != "total_steps"]
    assert [(line["setting"], line["steps"] >= 400) for line in changes] == [("code of env", True)]
    assert Checkpoint.read(Path("run/checkpoints/best.pt")).counters.steps >= 1400


@pytest.mark.thorough
def test_turning_evaluation_on_does_not_lose_the_best_policy(capsys):
    train_serially(env=envs.Cue, **QUICK)
    axiomrl.train(run_dir="run", total_steps=12_000, eval_every=4000, **RUIN)
    assert scores()[-1][1] == 0 and printed(capsys, "eval", "run", "--best")["mean_return"] == 10


@pytest.mark.thorough
def test_going_back_takes_evaluations_and_best_back_and_keeps_the_later_best():
    first = train_serially(env=envs.Cue, eval_every=4000, keep_checkpoints=9, **QUICK)
    axiomrl.train(run_dir="run", total_steps=10_000)
    beyond = Checkpoint.read(Path("run/checkpoints/best.pt")).counters.steps
    for steps in checkpoint_steps("run"):
        if steps > first.steps:
            Path(f"run/checkpoints/step-{steps}.pt").unlink()
    axiomrl.train(run_dir="run", **RUIN)
    assert [score < 0.5 for steps, score in scores() if steps > first.steps] == [True, True]
    assert Checkpoint.read(Path("run/checkpoints/best.pt")).counters.steps == first.steps < beyond
    assert Checkpoint.read(Path(f"run/checkpoints/best-{beyond}.pt")).counters.steps == beyond


@pytest.mark.thorough
def test_a_run_with_nothing_whole_but_its_best_goes_on_from_that(caplog):
    first = train_serially(env=Paid)
    curve = metrics_of("run")
    Path(f"run/checkpoints/step-{first.steps}.pt").write_bytes(b"PK")
    axiomrl.train(run_dir="run", total_steps=400)
    assert "falling back to best.pt" in caplog.text and metrics_of("run")[: len(curve)] == curve


class Raises(axiomrl.Callback):
    def __init__(self, wage):
        self.wage = wage

    def on_start(self, run):
        run.set_env_attr("wage", self.wage)


@pytest.mark.parametrize(
    ("arms", "seeds"),
    [
        ([{"env": partial(Paid, wage=1)}, {"env": partial(Paid, wage=2)}], [(0, 1), (2, 3)]),
        ([{"env": lambda: Paid(wage=1)}, {"env": lambda: Paid(wage=2)}], [(0, 1), (2, 3)]),
        ([{"env": Paid}, {"env": Paid, "callbacks": Raises(2)}], [(0, 1), (2, 3)]),
        ([{"env": Paid, "callbacks": Raises(wage)} for wage in (1, 2)], [(0, 1), (0, 1)]),
    ],
)
@pytest.mark.thorough
def test_compare_keeps_arms_apart_that_differ_only_in_python(arms, seeds, capsys):
    for number, (arm, own) in enumerate(zip(arms, seeds, strict=True)):
        for seed in own:
            train_serially(**arm, seed=seed, run_dir=f"runs/{number}-{seed}")
    rows = printed(capsys, "compare", "runs")["settings"]
    assert [(row["runs"], row["iqm"]) for row in rows] == [(2, 2), (2, 1)]


@pytest.mark.thorough
def test_compare_keeps_a_run_apart_that_changed_on_the_way_and_invents_no_early_value(capsys):
    train_serially(env=Paid, lr=0.1, run_dir="runs/changed")
    for seed, name in enumerate(["changed", "steady"]):
        train_serially(env=Paid, lr=0.2, total_steps=400, seed=seed, run_dir=f"runs/{name}")
    assert [row["runs"] for row in printed(capsys, "compare", "runs")["settings"]] == [1, 1]
    with pytest.raises(axiomrl.SettingsError, match="has its first value at step"):
        axiomrl_command("compare", "runs", "--steps", 1)


@pytest.mark.parametrize(
    "file", ["summary.json", "checkpoints/best.pt", "evaluations.jsonl", "replay/index.npz", "sweep.json"]
)
def test_a_new_run_overwrites_nothing_of_anothers(file):
    Path("run", file).parent.mkdir(parents=True)
    Path("run", file).write_text("mine")
    with pytest.raises(axiomrl.SettingsError, match="choose another --run-dir"):
        train_serially(env=Paid)
    assert Path("run", file).read_text() == "mine"


@pytest.mark.parametrize("accident", ["rename", "delete"])
@pytest.mark.thorough
def test_a_run_keeps_its_work_and_spares_the_next_when_its_folder_goes(accident):
    def strike(run, metrics):
        if not Path("struck").exists():
            Path("struck").touch()
            Path("run").rename("moved") if accident == "rename" else shutil.rmtree("run")
            train_serially(env=Paid, env_kwargs={"wage": 7})
            others.update(everything_in("run"))

    others = {}
    run = train_serially(env=Paid, total_steps=1000, milestone_every=300, callbacks=strike)
    assert run.dir.name == {"rename": "moved", "delete": "run-rescued"}[accident]
    assert checkpoint_steps(run.dir)[-1] == metrics_of(run.dir)[-1]["steps"] == run.steps >= 1000
    assert axiomrl.train(run_dir=run.dir, total_steps=1200).episode_return == 1
    assert everything_in("run") == others


@pytest.mark.thorough
def test_compare_finds_a_run_that_is_a_link_and_keeps_other_evaluation_envs_apart(capsys):
    for seed, folder in enumerate(["runs/here", "elsewhere"]):
        evaluation = {"eval_every": 1, "eval_episodes": 1, "eval_env_kwargs": {"wage": seed + 1}}
        train_serially(env=Paid, total_steps=64, seed=seed, run_dir=folder, **evaluation)
    Path("runs/linked").symlink_to("../elsewhere")
    Path("runs/up").symlink_to("..")
    assert [row["runs"] for row in printed(capsys, "compare", "runs")["settings"]] == [2]
    rows = printed(capsys, "compare", "runs", "--metric", "eval_return")["settings"]
    assert [row["runs"] for row in rows] == [1, 1]
