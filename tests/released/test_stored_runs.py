"""Each kind of run and sweep that a release of format 4 or 5 stored opens, acts as it did, and resumes."""

import json
import shutil
import sys
import tarfile
from pathlib import Path

import pytest
import torch
from torch.utils._pytree import tree_leaves

import axiomrl
from axiomrl.algorithms.addons.rnd import EQUAL_WEIGHT
from tests.released import stored_runs
from tests.released.commands import command

ROOT = Path(__file__).parents[2]
STORED = {version: ROOT / f"tests/fixtures/format-{version}-runs" for version in (4, 5)}
ANSWERS = {version: json.loads((folder / "answers.json").read_text()) for version, folder in STORED.items()}
RUNS = [(name, version) for version, answers in ANSWERS.items() for name in answers]


def unpacked(name, version=4):
    if name.startswith("pickled") and sys.version_info[:2] != (3, 11):
        pytest.skip("a pickled class opens only on the Python that made it")
    with tarfile.open(STORED[version] / f"{name}.tar.xz") as archive:
        archive.extractall(filter="data")
    return Path(name)


def read(file):
    return json.loads(Path(file).read_text())


def curve_of(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def latest_checkpoint(run):
    latest = max(run.glob("checkpoints/step-*.pt"), key=lambda file: int(file.stem.removeprefix("step-")))
    return torch.load(latest, weights_only=True)


def actors_of(run):
    return [list(agent.policy.actor.parameters()) for agent in stored_runs.agents_of(run, run.name)[-2:]]


def resumed_for_one_batch(run, version=4):
    """At this rate no weight moves, so whatever differs afterwards was not restored."""
    settings = {"total_steps": read(run / "summary.json")["steps"] + 1, "lr": 1e-12, "trust_code": True}
    if run.name == "dagger":
        settings["teacher"] = unpacked("gru", version)
    if setting := {"ddpg": "dataset", "imitation": "imitate"}.get(run.name):
        settings[setting] = STORED[version] / "steps.npz"
    if run.name == "population":
        settings["population_every"] = 10**6
    return axiomrl.train(run_dir=run, **settings)


@pytest.mark.parametrize(("name", "version"), RUNS)
@pytest.mark.thorough_after(len(ANSWERS[4]) + 3)
def test_a_stored_run_acts_as_it_did(name, version):
    run = unpacked(name, version)
    assert latest_checkpoint(run)["format_version"] == version
    assert latest_checkpoint(run)["config"].get("legacy", False) == name.startswith("legacy")
    assert stored_runs.answers(run, name) == {
        key: pytest.approx(numbers, rel=1e-4, abs=1e-5) for key, numbers in ANSWERS[version][name].items()
    }


@pytest.mark.parametrize(("name", "version"), [run for run in RUNS if run[0] != "pushed"])
@pytest.mark.thorough_after(7)
def test_a_stored_run_resumes_with_its_weights_curve_and_replay(name, version, caplog):
    """One batch is less than `learning_starts`, so a run that has lost its replay makes no gradient step."""
    folder = unpacked(name, version)
    summary, curve, actors = read(folder / "summary.json"), curve_of(folder), actors_of(folder)
    run = resumed_for_one_batch(folder, version)
    assert run.status == "finished" and "afresh" not in caplog.text
    assert summary["steps"] < run.steps < summary["steps"] + 100
    assert run.gradient_steps > summary["gradient_steps"]
    assert curve_of(folder)[: len(curve)] == curve
    torch.testing.assert_close(actors_of(folder), actors)
    assert axiomrl.train(run_dir=folder, total_steps=run.steps + 1).gradient_steps > run.gradient_steps


@pytest.mark.parametrize("version", STORED)
def test_a_default_that_has_changed_stops_neither_a_resume_nor_a_run_from_the_stored_config(version):
    """A setting that needs another is refused once it is not at its default."""
    folder = unpacked("gru", version)
    again = axiomrl.train(folder / "config.yaml", run_dir="again", total_steps=1, trust_code=True)
    assert again.status == "finished"
    assert resumed_for_one_batch(folder, version).status == "finished"
    assert "cost_gains" not in (folder / "changes.jsonl").read_text()


@pytest.mark.parametrize("name", ["curiosity", "pickled-probe"])
def test_the_further_networks_of_an_algorithm_come_back(name):
    """Each of their matrices is somewhere in the next checkpoint, under whatever name."""
    folder = unpacked(name)
    stored = tree_leaves(latest_checkpoint(folder)["algorithms"][0]["private"])
    matrices = [tensor for tensor in stored if tensor.dim() == 2]
    resumed_for_one_batch(folder)
    now = [leaf for leaf in tree_leaves(latest_checkpoint(folder)) if isinstance(leaf, torch.Tensor)]
    assert matrices
    for matrix in matrices:
        assert any(leaf.shape == matrix.shape and torch.allclose(leaf.float(), matrix) for leaf in now)


def test_a_population_keeps_its_history_and_goes_on_ranking():
    folder = unpacked("population")
    before = read(folder / "population.json")
    axiomrl.train(run_dir=folder, total_steps=800, trust_code=True)
    after = read(folder / "population.json")
    assert 0 < len(before["changes"]) < len(after["changes"])
    assert after["changes"][: len(before["changes"])] == before["changes"]


def test_a_stored_run_teaches_and_starts_a_new_one():
    small = {"serial": True, "device": "cpu", "num_envs": 4, "rollout": 8, "total_steps": 1, "lr": 1e-12}
    small |= {"env": "tests.released.envs:Drift", "env_kwargs": {"box": True}}
    source = unpacked("lstm")
    assert axiomrl.train(**small, algo="dagger", teacher=source, hidden=4).gradient_steps > 0
    torch.testing.assert_close(actors_of(axiomrl.train(**small, init_from=source).dir), actors_of(source))


@pytest.mark.parametrize("name", ["kept-code", "pickled-policy"])
def test_a_stored_runs_code_needs_trust(name):
    with pytest.raises(axiomrl.SettingsError, match="--trust-code"):
        axiomrl.load(unpacked(name))
    with pytest.raises(axiomrl.SettingsError, match="--no-code"):
        axiomrl.load(name, no_code=True)


@pytest.mark.parametrize("version", STORED)
@pytest.mark.parametrize("name", ["search", "grid"])
@pytest.mark.thorough
def test_a_stopped_sweep_keeps_its_ended_trial_and_finishes_the_other(name, version, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    folder = unpacked(name, version)
    shutil.copy(STORED[version] / f"{name}.yaml", ".")
    ended, stopped = (read(folder / f"trial-{number}/trial.json") for number in range(2))
    curves = [curve_of(folder / f"trial-{number}/seed-0") for number in range(2)]
    assert read(folder / "trial-1/seed-0/summary.json")["status"] == "interrupted"

    command(f"axiomrl sweep {name}.yaml")
    assert sorted(trial.name for trial in folder.glob("trial-*")) == ["trial-0", "trial-1"]
    assert read(folder / "trial-0/trial.json") == ended and curve_of(folder / "trial-0/seed-0") == curves[0]
    trial, curve = read(folder / "trial-1/trial.json"), curve_of(folder / "trial-1/seed-0")
    assert (trial["state"], trial["params"]) == ("finished", stopped["params"])
    assert curve[: len(curves[1])] == curves[1] and curve[-1]["steps"] >= 200


def test_a_stored_default_weight_of_curiosity_is_still_the_default():
    """So the weights in a user's config files, sweeps and schedules keep their ratio to it."""
    stored = axiomrl.load(unpacked("curiosity")).policy.settings
    assert stored.curiosity_weight == axiomrl.Config().curiosity_weight == EQUAL_WEIGHT
