import json
import shutil
import signal
import subprocess
from pathlib import Path

import optuna
import psutil
import pytest
import yaml

from axiomrl import SettingsError, linux
from axiomrl.experiment.sweeps.launcher import LocalLauncher
from axiomrl.experiment.sweeps.spec import Spec, read_spec
from axiomrl.experiment.sweeps.sweep import Scheduler, sweep
from axiomrl.experiment.sweeps.trials import Grid, SeedRun, Trial
from axiomrl_ext.optuna import Search
from axiomrl_ext.submitit import SlurmLauncher
from tests.running import BIN, PATIENCE, ROOT, SMALL, checkpoint_steps, metrics_of, wait_until

QUICK = SMALL | {"env": "tests.toy_envs:Paid", "serial": True, "total_steps": 100}


@pytest.fixture(autouse=True)
def runs_find_the_test_envs(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))


@pytest.mark.thorough
def test_a_sweep_killed_half_way_finishes_past_a_failed_trial_and_repeats_nothing():
    arguments = [{"wage": 2}, {"wage": 3}, {"breaks_on_step": True}]
    Path("wages.yaml").write_text(
        yaml.dump({"settings": QUICK, "grid": {"env-kwargs": arguments}, "parallel": 1})
    )
    folder, command = Path("runs/wages"), [BIN / "axiomrl", "sweep", "wages.yaml"]
    with subprocess.Popen(command) as first:
        wait_until((folder / "trial-1/seed-0.log").exists)
        first.kill()
    finished = {file: file.stat().st_mtime_ns for file in (folder / "trial-0").rglob("*")}
    assert [trial.state for trial in Trial.all_in(folder)][:2] == ["finished", "running"]

    subprocess.run(command, check=True, timeout=PATIENCE)
    trials = Trial.all_in(folder)
    assert [(trial.state, trial.score) for trial in trials] == [
        ("finished", 2),
        ("finished", 3),
        ("failed", None),
    ]
    assert "AssertionError" in trials[2].cause
    assert finished == {file: file.stat().st_mtime_ns for file in (folder / "trial-0").rglob("*")}
    assert yaml.safe_load((folder / "best.yaml").read_text()) == QUICK | {"env_kwargs": {"wage": 3}}
    with pytest.raises(SettingsError, match="has other `seeds`"):
        sweep(Spec(dir=folder, settings=QUICK, seeds=[5]))


class KilledError(Exception):
    pass


class Pretender:
    """Each look at a run moves it on by a tenth. Its return is its rate, plus its seed."""

    capacity = 2

    def __init__(self, starts_until_killed=-1):
        self.started, self._limit = [], starts_until_killed

    def start(self, run):
        if len(self.started) == self._limit:
            raise KilledError
        self.started.append(run)
        run.dir.mkdir(exist_ok=True)
        (run.dir / "config.yaml").write_text("total_steps: 10")

    def has_ended(self, run):
        steps = len(metrics_of(run.dir)) + 1
        line = {
            "steps": steps,
            "seconds": 0,
            "episode_return": Trial.read(run.trial_dir).params["lr"] + run.seed,
        }
        with (run.dir / "metrics.jsonl").open("a") as file:
            print(json.dumps(line), file=file)
        if steps == 10:
            (run.dir / "summary.json").write_text('{"format_version": 4, "status": "finished"}')
        return steps == 10

    def cancel(self, run):
        pass

    def close(self):
        pass


@pytest.fixture
def no_waiting(monkeypatch):
    monkeypatch.setattr("axiomrl.experiment.sweeps.sweep.POLL_SECONDS", 0)


@pytest.mark.thorough
def test_a_search_scores_over_seeds_prunes_poor_trials_and_resumes(tmp_path, no_waiting):
    search = {
        "lr": {"low": 1e-3, "high": 1, "log": True},
        "epochs": {"low": 1, "high": 3},
        "hidden": [[8], [4, 4]],
    }
    spec = Spec(dir=tmp_path, search=search, seeds=[0, 2], trials=10)
    with pytest.raises(KilledError):
        Scheduler(spec, tmp_path, Search(spec, tmp_path), Pretender(5)).run()
    done = {trial.dir for trial in Trial.all_in(tmp_path) if trial.state == "finished"}
    Scheduler(spec, tmp_path, Search(spec, tmp_path), second := Pretender()).run()

    trials = Trial.all_in(tmp_path)
    assert len(done) == 2
    assert not done & {run.trial_dir for run in second.started}
    assert len({trial.params["lr"] for trial in trials}) == 10
    assert {trial.state for trial in trials} == {"finished", "pruned"}
    stored = optuna.load_study(study_name=tmp_path.name, storage=f"sqlite:///{tmp_path}/optuna.db")
    for trial, record in zip(trials, stored.trials, strict=True):
        assert record.params["lr"] == trial.params["lr"]
        if trial.state == "finished":
            assert record.value == trial.score == pytest.approx(trial.params["lr"] + 1)
        else:
            assert len(metrics_of(trial.dir / "seed-0")) < 10
    assert yaml.safe_load(Path("best.yaml").read_text())["lr"] == max(trial.params["lr"] for trial in trials)


def test_a_value_added_to_a_grid_is_the_only_one_to_run(tmp_path, no_waiting):
    for rates in ([0.1, 0.3], [0.1, 0.2, 0.3]):
        spec = Spec(dir=tmp_path, grid={"lr": rates})
        Scheduler(spec, tmp_path, Grid(spec, tmp_path), launcher := Pretender()).run()
    assert [Trial.read(run.trial_dir).params for run in launcher.started] == [{"lr": 0.2}]


def test_runs_take_the_gpus_in_turn_and_under_a_quota_are_not_pinned(monkeypatch):
    monkeypatch.setattr(linux, "granted_cpus", lambda: 3)
    monkeypatch.setattr(linux, "allowed_cpus", lambda: list(range(64)))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    starts = []
    monkeypatch.setattr(
        "axiomrl.experiment.sweeps.launcher.start_process",
        lambda run, cpus, variables: starts.append((cpus, variables["CUDA_VISIBLE_DEVICES"])),
    )
    launcher = LocalLauncher(Spec(dir="x"), runs=3)
    for seed in range(3):
        launcher.start(SeedRun(Path(), seed))
    assert starts == [([], "4"), ([], "6"), ([], "4")]


def test_runs_get_disjoint_shares_of_the_granted_cpus(monkeypatch):
    monkeypatch.setattr(linux, "granted_cpus", lambda: 7)
    monkeypatch.setattr(linux, "own_cpus", lambda: list(range(10, 17)))
    shares = []
    monkeypatch.setattr(
        "axiomrl.experiment.sweeps.launcher.start_process", lambda run, cpus, _: shares.append(cpus)
    )
    launcher = LocalLauncher(Spec(dir="x"), runs=3)
    for seed in range(launcher.capacity):
        launcher.start(SeedRun(Path(), seed))
    assert sorted(shares) == [[10, 11], [12, 13], [14, 15]]


@pytest.mark.thorough
def test_a_preempted_submitit_job_saves_is_requeued_and_resumes(tmp_path):
    class Preempting(SlurmLauncher):
        def start(self, run):
            super().start(run)
            wait_until(lambda: metrics_of(run.dir))
            (task,) = psutil.Process(int(self._jobs[run].job_id)).children()
            run.trial_dir.joinpath("settings.yaml").write_text(yaml.dump(settings | {"max_seconds": 0.5}))
            task.send_signal(signal.SIGUSR1)

    settings = QUICK | {"total_steps": 10**9}
    spec = Spec(dir=tmp_path, settings=settings, submitit={"cluster": "local", "timeout_min": 5})
    Scheduler(spec, tmp_path, Grid(spec, tmp_path), Preempting(spec)).run()
    (trial,) = Trial.all_in(tmp_path)
    assert (trial.state, trial.score) == ("finished", 1)
    saved = checkpoint_steps(trial.dir / "seed-0")[-2]
    assert saved > 0
    assert f"Resuming from step {saved:,}" in (trial.dir / "seed-0.log").read_text()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("# grid: {lr: [1]}", "it is empty"),
        ("gird: {lr: [1]}", "did you mean 'grid'"),
        ("env: Acrobot-v1", "belongs under `settings`"),
        ("grid: {lrr: [1]}", "did you mean 'lr'"),
        ("grid: {lr: [0.1, -1]}", "lr cannot be -1"),
        ("grid: {lr: 0.1}", "grid.lr: .*list"),
        ("grid: {lr: [0.1, 1e-1]}", "lr twice"),
        ("grid: {seed: [1, 2]}", "give `seeds`"),
        ("search: {lr: {low: 0, high: 1, log: true}}", "above 0 on a log scale"),
        ("search: {lr: {min: 0.1, max: 1}}", "has `low`, `high` and `log`, and no `m"),
        ("search: {hidden: {low: 8, high: 64}}", "takes a list of options"),
        ("metric: episode_retrun", "did you mean 'episode_return'"),
        ("{grid: {lr: [1]}, search: {gamma: [1]}}", "not both"),
        (
            f"grid: {{epochs: &many {list(range(1, 99))}, rollout: *many, num_envs: *many}}",
            "more than 100,000",
        ),
    ],
)
def test_a_bad_sweep_file_is_refused_with_its_cause(content, message):
    Path("sweep.yaml").write_text(content)
    with pytest.raises(SettingsError, match=f"sweep.yaml: .*{message}"):
        read_spec(Path("sweep.yaml"))


@pytest.mark.thorough
def test_a_stored_search_opens_and_goes_on():
    shutil.copytree(ROOT / "tests/fixtures/sweep-3", "sweep")
    (stored,) = Trial.all_in(Path("sweep").absolute())
    trials = sweep(read_spec(Path("sweep/sweep.yaml")).model_copy(update={"trials": 2}))
    assert stored in trials and stored.score > 0
    assert sorted((trial.number, trial.state) for trial in trials) == [(0, "finished"), (1, "finished")]
