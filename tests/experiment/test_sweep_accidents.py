"""A sweep outlives preemption, a move and a typo, and keeps apart what does not compare."""

import os
import re
import subprocess
from pathlib import Path

import optuna
import psutil
import pytest
import submitit
import yaml

from axiomrl import RunError, SettingsError
from axiomrl.experiment.sweeps.spec import Spec
from axiomrl.experiment.sweeps.sweep import sweep
from axiomrl.experiment.sweeps.trials import SeedRun, Trial
from axiomrl_ext.submitit import SlurmLauncher
from tests.experiment.test_sweeps import QUICK, Pretender
from tests.running import BIN, PATIENCE, ROOT, checkpoint_steps, wait_until

GRID, SEARCH = {"grid": {"lr": [0.1]}}, {"search": {"lr": {"low": 0.1, "high": 1}}, "prune": False}


@pytest.fixture
def pretender(monkeypatch):
    monkeypatch.setattr("axiomrl.experiment.sweeps.sweep.POLL_SECONDS", 0)
    monkeypatch.setattr("axiomrl.experiment.sweeps.sweep.LocalLauncher", lambda *_: launcher)
    return (launcher := Pretender())


@pytest.mark.thorough
def test_a_run_that_is_preempted_resumes_even_beside_a_file_named_as_a_standard_module(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    Path("random.py").write_text("raise ImportError")
    Path("s.yaml").write_text(yaml.dump({"settings": (settings := QUICK | {"total_steps": 10**9})}))
    run = SeedRun(Path("runs/s/trial-0"), 0)
    with subprocess.Popen([BIN / "axiomrl", "sweep", "s.yaml"]) as process:
        try:
            wait_until(lambda: run.reports)
            (run.trial_dir / "settings.yaml").write_text(yaml.dump(settings | {"max_seconds": 0.1}))
            psutil.Process(process.pid).children()[0].terminate()
            assert process.wait(PATIENCE) == 0
        finally:
            process.kill()
    assert Trial.read(run.trial_dir).score == 1
    assert f"Resuming from step {checkpoint_steps(run.dir)[-2]:,}" in run.log.read_text()


@pytest.mark.thorough
def test_a_run_that_fails_as_it_starts_is_not_called_stopped():
    Path("broken.py").write_text("import no_such_module")
    with pytest.raises(RunError, match="no_such_module"):
        sweep(Spec(dir="s", settings=QUICK | {"env": "broken.py:Env"}))


@pytest.mark.parametrize("kind", [GRID, SEARCH | {"trials": 1}])
def test_a_mended_metric_scores_what_was_trained(kind, pretender):
    with pytest.raises(SettingsError, match="has no metric 'score'"):
        sweep(Spec(dir="s", metric="score", **kind))
    (trial,) = sweep(Spec(dir="s", **kind))
    assert trial.score == trial.params["lr"] and len(pretender.started) == 1


def test_a_full_disk_stops_a_sweep_and_costs_no_trial(pretender, monkeypatch):
    with monkeypatch.context() as full:
        full.setattr(pretender, "has_ended", lambda run: run.log.write_text("error: No space left on device"))
        with pytest.raises(RunError, match="Make room"):
            sweep(spec := Spec(dir="s", **GRID))
    assert sweep(spec)[0].score == 0.1


def test_a_search_goes_on_in_a_renamed_folder(pretender):
    sweep(Spec(dir="old", trials=2, **SEARCH))
    Path("old").rename("new")
    assert len(sweep(Spec(dir="new", trials=3, **SEARCH))) == len(pretender.started) == 3
    assert len(optuna.get_all_study_names("sqlite:///new/optuna.db")) == 1


def test_two_searches_of_one_name_share_a_storage_and_no_trial(pretender):
    for folder in ("a/s", "b/s", "a/s"):
        trials = sweep(Spec(dir=folder, trials=2, storage="sqlite:///both.db", **SEARCH))
        assert sorted(trial.number for trial in trials) == [0, 1]
    assert len(pretender.started) == 4


def test_an_edit_of_the_config_file_that_it_names_is_refused(pretender):
    Path("base.yaml").write_text("env: Acrobot-v1")
    sweep(spec := Spec(dir="s", settings={"config": "base.yaml"}, **GRID))
    Path("base.yaml").write_text("env: CartPole-v1")
    with pytest.raises(SettingsError, match="has another env than when the sweep"):
        sweep(spec)


def test_a_grid_may_gain_a_variant_but_a_search_may_not_and_a_name_keeps_its_meaning(pretender):
    one, two = {"a": {"epochs": 1}}, {"b": {"epochs": 2}}
    sweep(Spec(dir="grid", variants=one, **GRID))
    assert len(sweep(Spec(dir="grid", variants=two, **GRID))) == 2
    with pytest.raises(SettingsError, match="has other `variants`"):
        sweep(Spec(dir="grid", variants={"a": two["b"]}, **GRID))
    sweep(Spec(dir="search", variants=one, trials=1, **SEARCH))
    with pytest.raises(SettingsError, match="has other `variants`"):
        sweep(Spec(dir="search", variants=one | two, trials=1, **SEARCH))


def test_a_new_sweep_overwrites_nothing_of_anothers(pretender):
    Path("best.yaml").write_text("mine")
    with pytest.raises(SettingsError, match="which a new sweep would overwrite"):
        sweep(Spec(dir=".", **GRID))
    assert Path("best.yaml").read_text() == "mine"


@pytest.mark.parametrize("content", ["", "[]", '{"number": "x'])
@pytest.mark.parametrize("file", ["sweep.json", "trial-0/trial.json"])
def test_a_damaged_record_is_named(file, content, pretender):
    sweep(spec := Spec(dir="s", **GRID))
    Path("s", file).write_text(content)
    with pytest.raises(SettingsError, match=f"{file} is damaged"):
        sweep(spec)


@pytest.mark.parametrize(
    ("accounted", "queued", "has_ended"),
    [
        ("RUNNING", "RUNNING", False),
        ("SUSPENDED", "SUSPENDED", False),
        ("PREEMPTED", "PENDING", False),
        ("NODE_FAIL", "PENDING", False),
        ("PREEMPTED", "", True),
        ("UNKNOWN", "", True),
        ("CANCELLED by 7", "", True),
    ],
)
def test_a_slurm_job_has_ended_once_it_has_left_the_queue(accounted, queued, has_ended, monkeypatch):
    """Against stand-ins for SLURM's commands."""
    Path("bin").mkdir()
    for name, script in {
        "srun": "",
        "sbatch": "env > variables; cp $1 script; echo Submitted batch job 12",
        "sacct": f"echo 'JobID|State|NodeList'; echo '12|{accounted}|node'",
        "squeue": f"echo {queued}",
    }.items():
        Path("bin", name).write_text(f"#!/bin/sh\n{script}\n")
        Path("bin", name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path('bin').absolute()}:{os.environ['PATH']}")
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "1")
    monkeypatch.setattr("submitit.SlurmJob.watcher", type(submitit.SlurmJob.watcher)())
    launcher = SlurmLauncher(Spec(dir="s", cpus_per_run=3, submitit={}))
    launcher.start(run := SeedRun(Path(), 0))
    assert launcher.has_ended(run) == has_ended
    variables = Path("variables").read_text()
    assert "SLURM_MEM" not in variables and "SUBMITIT_PREEMPT_SIGNAL=USR1" in variables
    assert re.search("srun .*--cpus-per-task=3", Path("script").read_text())
