"""What the first release stored opens whole, and a program that was written for it runs."""

import json
import shutil
import sys
from pathlib import Path

import pytest

import axiomrl
from axiomrl.experiment.preparing import layering
from tests.commands import axiomrl_command
from tests.released import program
from tests.released.comparing import assert_weights_are_kept, hold_returns_still
from tests.running import ROOT, latest_checkpoint, metrics_of

STORED = ROOT / "tests/fixtures/first-release"
ANSWERS = json.loads((STORED / "answers.json").read_text())
PICKLED = [name for name in program.RUNS if name.startswith("pickled") or name == "frames"]
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")


@pytest.mark.parametrize("name", program.RUNS)
def test_a_stored_run_acts_as_it_did_and_resumes_with_all_of_its_state(name, caplog, monkeypatch):
    if name in PICKLED and sys.version_info[:2] != (3, 11):
        pytest.skip("a pickled class opens only on the Python that made it")
    if name == "iql":
        monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("datasets").absolute()))
        axiomrl_command("record", STORED / "sac", "--dataset", "swing-v0", "--episodes", 1)
    shutil.copytree(STORED / name, "run")
    assert program.answers("run") == pytest.approx(ANSWERS[name], abs=1e-5)

    before, curve = latest_checkpoint("run"), metrics_of("run")
    hold_returns_still(monkeypatch)
    # At this rate nothing moves, so whatever differs afterwards was not restored.
    run = axiomrl.train(run_dir="run", total_steps=curve[-1]["steps"] + 1, lr=1e-12, target_rate=1e-12)
    assert run.gradient_steps > before["tally"]["gradient_steps"] and "filled afresh" not in caplog.text
    assert metrics_of("run")[: len(curve)] == curve
    old, new = before["algorithms"][0], latest_checkpoint("run")["algorithms"][0]
    assert_weights_are_kept(old, new)
    assert len(latest_checkpoint("run")["coach"].get("pool", ())) == len(before["coach"].get("pool", ()))


@pytest.mark.parametrize(
    ("name", "metric", "least", "most"),
    [
        ("pickled-policy", "entropy", 6.999, 7.001),
        ("pickled-update", "rows", 20, 32),
        ("pickled-dqn", "stored", 100, 232),
        ("pickled-ddpg", "gradient_steps", 32, 39),
    ],
)
def test_its_subclasses_train_and_their_overrides_are_called(name, metric, least, most):
    run = axiomrl.train(**program.SMALL | program.RUNS[name], run_dir="run")
    assert least <= metrics_of(run.dir)[-1][metric] <= most


@pytest.mark.parametrize(("preset", "gamma", "lam"), [("mujoco", 0.995, 0.97), ("default", 0.99, 0.99)])
def test_a_preset_that_is_named_again_is_as_that_release_had_it(preset, gamma, lam):
    config = layering.for_resumed_run(axiomrl.Config(config=preset), axiomrl.Config(legacy=True))
    assert (config.optimizer, config.gamma, config.gae_lambda) == ("adam", gamma, lam)
