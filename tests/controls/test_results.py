"""Evaluating and comparing runs, and handing them over."""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from jupyter_client.manager import run_kernel
from matplotlib.figure import Figure

import axiomrl
from axiomrl import SettingsError
from axiomrl.experiment.sweeps.spec import read_spec
from axiomrl.storage.checkpoints import open_checkpoint
from tests.commands import axiomrl_command
from tests.controls.envs import CLOCK
from tests.running import ROOT, train_serially


def rows_of(file):
    return list(csv.DictReader(Path(file).read_text().splitlines()))


@pytest.mark.thorough
def test_a_folder_is_evaluated_read_and_plotted(capsys):
    for seed in (0, 1):
        for label, level in {"=low": 1, "high": 5}.items():
            kwargs = {"level": level + 2 * seed}
            train_serially(**CLOCK, env_kwargs=kwargs, run_dir=f"runs/{level}/{seed}", label=label, seed=seed)
    axiomrl_command(
        "eval", "runs", "--episodes", 2, "--env-kwargs", '{"length": 7}', "--csv", "out.csv", "--json"
    )
    results = json.loads(capsys.readouterr().out)
    assert [(each["seed"], each["info/level"], each["mean_length"]) for each in results] == [
        (0, 1, 7),
        (1, 3, 7),
        (0, 5, 7),
        (1, 7, 7),
    ]
    episodes = rows_of("out.csv")
    assert [float(row["return"]) for row in episodes] == [1, 1, 3, 3, 5, 5, 7, 7]
    assert episodes[0]["label"].startswith("'=low")
    assert {row["config/env_kwargs"]["level"] for row in axiomrl.read_metrics("runs")} == {1, 3, 5, 7}


def test_a_plot_takes_labels_smoothing_a_band_and_axes():
    for seed in (0, 1):
        run = train_serially(run_dir=f"runs/{seed}", seed=seed, total_steps=32)
        lines = ({"steps": at, "seconds": at, "episode_return": at + 10 * seed} for at in (2, 4, 6))
        (run.dir / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    axiomrl_command(
        "plot", "runs", "--output", "lines.csv", "--labels", "Ours", "--smooth", 2, "--band", "range"
    )
    found = [
        (row["label"], *(float(row[name]) for name in ("low", "mean", "high")))
        for row in rows_of("lines.csv")
    ]
    assert found == [("Ours", 2, 7, 12), ("Ours", 3, 8, 13), ("Ours", 5, 10, 15)]
    axes = Figure().add_subplot()
    assert axiomrl.plot(["runs/0", "runs/1"], labels=["A", "B"], ax=axes) is axes.figure
    assert [text.get_text() for text in axes.get_legend().get_texts()] == ["A (1 seed)", "B (1 seed)"]


@pytest.mark.thorough
def test_a_named_envs_metric_picks_the_best_and_stops_the_run():
    usual = {"eval_every": 64, "eval_episodes": 3, "eval_envs": {"windy": {"sutton_barto_reward": True}}}
    run = train_serially(**usual, eval_metric="-windy/mean_length", total_steps=1500, lr=0.01)
    lengths = {line["steps"]: line["windy/mean_length"] for line in run.evaluations}
    assert (
        lengths[open_checkpoint(run.dir, best=True).counters.steps]
        == min(lengths.values())
        < max(lengths.values())
    )
    assert {line["windy/mean_return"] for line in run.evaluations} == {-1}
    stopped = train_serially(
        **usual, eval_metric="-mean_length", eval_target=500, total_steps=5000, run_dir="other"
    )
    assert stopped.steps < 200 and axiomrl.train(run_dir="other").steps == stopped.steps
    with pytest.raises(SettingsError, match="--eval-metric windi/mean_return is none of"):
        train_serially(**usual, eval_metric="windi/mean_return", run_dir="third")


SWEEP = """
settings: {env: "tests.controls.envs:Clock", env_kwargs: {length: 3}, serial: true, total_steps: 64,
  num_envs: 2}
variants: {Plain: , With history: {history: 2}}
grid: {env_kwargs.level: [1, 2]}
"""


@pytest.mark.thorough
def test_variants_and_dotted_keys_reach_the_runs_and_their_names_the_tables(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    Path("arms.yaml").write_text(SWEEP)
    axiomrl_command("sweep", "arms.yaml")
    rows = axiomrl.read_metrics("runs/arms")
    assert {
        (row["label"], row["episode_return"], row["episode_length"], row["config/history"]) for row in rows
    } == {
        (f"{name}, env_kwargs.level={level}", level, 3, history)
        for level in (1, 2)
        for name, history in {"Plain": 1, "With history": 2}.items()
    }
    Path("arms.yaml").write_text(SWEEP.replace("history: 2", "history: 3"))
    with pytest.raises(SettingsError, match="other `variants`"):
        axiomrl_command("sweep", "arms.yaml")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("env_kwargs.l", "lr.l", "take dotted keys"), ("history: 2", "histroy: 2", "unknown setting")],
)
def test_a_slip_in_a_sweep_is_refused_at_once(old, new, message):
    Path("arms.yaml").write_text(SWEEP.replace(old, new))
    with pytest.raises(SettingsError, match=message):
        read_spec(Path("arms.yaml"))


@pytest.mark.thorough
def test_a_notebook_shows_progress_and_the_curve():
    shown = []
    with run_kernel() as kernel:
        code = "import axiomrl\naxiomrl.train(total_steps=9000, serial=True, device='cpu', run_dir='<run>')"
        assert (
            kernel.execute_interactive(code, output_hook=shown.append, timeout=120)["content"]["status"]
            == "ok"
        )
    by_type = {each["msg_type"]: each["content"].get("data") for each in shown}
    assert any(
        "of 9,000 steps | return" in str(each["content"])
        for each in shown
        if each["msg_type"] == "update_display_data"
    )
    assert (
        "<polyline" in by_type["execute_result"]["text/html"]
        and "&lt;run&gt;" in by_type["execute_result"]["text/html"]
    )


NETWORK = """
from torch import nn
from helpers.sizes import WIDTH

def Network(shape):
    return nn.Linear(shape[0], WIDTH)
"""
USE = """
import axiomrl
from tests.commands import axiomrl_command
assert axiomrl.load("moved").policy.actor.size == 5
assert axiomrl.evaluate("moved", 2)["mean_length"] == 4
axiomrl_command("export", "moved", "--output", "policy.pt2")
assert axiomrl.train(run_dir="moved", total_steps=400, serial=False, num_workers=1).steps >= 400
"""


def project(folder):
    Path(folder, "helpers").mkdir(parents=True)
    Path(folder, "helpers/sizes.py").write_text("WIDTH = 5\n")
    Path(folder, "network.py").write_text(NETWORK)
    Path(folder, "unrelated.py").write_text("")
    Path(folder, "handed_env.py").write_text(
        "import gymnasium as gym\ndef make():\n    return gym.make('CartPole-v1', max_episode_steps=4)\n"
    )


@pytest.mark.thorough
def test_a_moved_run_uses_its_copy_of_the_code(monkeypatch, caplog):
    project("home")
    git = ["git", "-C", "home", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "First"]):
        subprocess.run(git + words, check=True)
    monkeypatch.syspath_prepend("home")
    run = train_serially(env="handed_env:make", encoder="home/network.py:Network")
    assert {file.name for file in run.dir.glob("code/**/*.py")} == {"handed_env.py", "network.py", "sizes.py"}
    provenance = json.loads((run.dir / "provenance.jsonl").read_text())
    assert (
        provenance["code"][0]["git"]["commit"]
        == subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    )
    assert "torch" in provenance["packages"] and not provenance["code"][0]["git"]["dirty"]

    Path("home/helpers/sizes.py").write_text("WIDTH = 5  # the same\n")
    axiomrl.load(run)
    assert "changed" not in caplog.text
    Path("home/helpers/sizes.py").write_text("WIDTH = 6\n")
    assert axiomrl.load(run).act([0, 0, 0, 0]) in (0, 1)

    shutil.rmtree("home")
    shutil.move("run", "moved")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    done = subprocess.run([sys.executable, "-c", USE], capture_output=True, text=True, check=False)
    assert done.returncode == 0 and "changed" not in done.stderr, done.stderr


PAYING = """
import gymnasium as gym
import pay

def make():
    return gym.wrappers.TransformReward(gym.make("CartPole-v1", max_episode_steps=1), lambda _: pay.PAY)
"""


@pytest.mark.parametrize("env", ["mine/paying.py:make", "paying:make"])
@pytest.mark.thorough
def test_in_one_process_each_run_has_the_code_that_it_keeps(env, monkeypatch):
    Path("mine").mkdir()
    Path("mine/paying.py").write_text(PAYING)
    monkeypatch.syspath_prepend("mine")
    for pay in (1, 200):
        Path("mine/pay.py").write_text(f"PAY = {pay}")
        assert train_serially(env=env, run_dir=f"runs/{pay}").episode_return == pay
    shutil.rmtree("mine")
    assert [each["mean_return"] for each in axiomrl.evaluate("runs", 1)] == [1, 200]
    for name in ("paying", "pay"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    with pytest.raises(SettingsError, match=r"there is no file|cannot import"):
        axiomrl.evaluate("runs/1", 1, env=env, no_code=True)


KEEPER = """
import enum

class Stage(enum.Enum):
    FIRST = 1

def keep(run, metrics):
    run.log(was_kept=run.state.get("stage") is Stage.FIRST)
    run.state["stage"] = Stage.FIRST
"""


@pytest.mark.thorough
def test_a_moved_run_gets_objects_of_its_own_classes_back(monkeypatch):
    Path("keeper.py").write_text(KEEPER)
    assert not train_serially(callbacks="keeper.py:keep", total_steps=1).metrics[-1]["was_kept"]
    Path("keeper.py").unlink()
    assert axiomrl.train(run_dir="run", total_steps=40).metrics[-1]["was_kept"]
    with pytest.raises(SettingsError, match=r"--no-code refuses .* the object"):
        axiomrl.train(axiomrl.Config(callbacks=()), run_dir="run", total_steps=400, no_code=True)
