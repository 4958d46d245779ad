"""What the first release stored opens whole, and a program that was written for it runs."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import torch

import axiomrl
from axiomrl.envs.making.maker import EnvMaker
from axiomrl.storage.checkpoints import Checkpoint
from tests.commands import axiomrl_command
from tests.released import format_3, program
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
        axiomrl_command("record", STORED / "sac", "--dataset", "swing-v0", "--episodes", 1, "--trust-code")
    shutil.copytree(STORED / name, "run")
    assert program.answers("run") == pytest.approx(ANSWERS[name], abs=1e-5)

    before, curve = latest_checkpoint("run"), metrics_of("run")
    hold_returns_still(monkeypatch)
    # At this rate nothing moves, so whatever differs afterwards was not restored.
    run = axiomrl.train(
        run_dir="run", total_steps=curve[-1]["steps"] + 1, lr=1e-12, target_rate=1e-12, trust_code=True
    )
    assert run.gradient_steps > before["tally"]["gradient_steps"] and "filled afresh" not in caplog.text
    assert metrics_of("run")[: len(curve)] == curve
    old, new = before["algorithms"][0], latest_checkpoint("run")["algorithms"][0]
    assert_weights_are_kept(old, new)
    assert len(latest_checkpoint("run")["population"].get("pool", ())) == len(before["coach"].get("pool", ()))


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


@pytest.fixture(params=["flags", "flags-resumed"])
def lamps(request):
    """Copies a run on `Lamps` to `run`, and gives the values that its release found."""
    shutil.copytree(STORED.with_name("format-3-inputs") / request.param, "run")
    return json.loads(Path("run/values.json").read_text())


def test_normalised_flags_and_an_unread_mask_stay_so_through_two_resumes(lamps, monkeypatch):
    """With the mask, its return would be 0."""
    hold_returns_still(monkeypatch)
    assert format_3.values("run") == pytest.approx(lamps, abs=1e-5)
    assert axiomrl.evaluate("run", 1, trust_code=True)["mean_return"] == 5
    for steps in (850, 900):
        run = axiomrl.train(**format_3.SETTINGS, run_dir="run", total_steps=steps, lr=1e-12)
        assert run.episode_return > 4
    assert format_3.values("run") == pytest.approx(lamps, rel=0.02)


def test_the_same_command_keeps_the_values_of_a_preset_that_has_changed(lamps):
    for steps in (850, 900):
        axiomrl.train(**format_3.SETTINGS, run_dir="run", total_steps=steps)
        assert latest_checkpoint("run")["config"]["gae_lambda"] == 0.99  # today's has 0.98


@pytest.mark.thorough_after(1)
def test_its_weights_start_a_new_run_and_its_config_file_another(lamps):
    settings = format_3.SETTINGS | {"total_steps": 1, "lr": 1e-12, "run_dir": "new", "init_from": "run"}
    with pytest.raises(axiomrl.SettingsError, match="trained with --no-mask-method"):
        axiomrl.train(**settings)
    assert axiomrl.evaluate(axiomrl.train(**settings, mask_method=False), 1)["mean_return"] == 5
    assert (
        axiomrl.train("run/config.yaml", total_steps=100, run_dir="masked", trust_code=True).episode_return
        == 0
    )


@pytest.mark.parametrize(("env", "shape"), [("ale_py:Pong-v4", (210, 160, 3)), ("ALE/Pong-v5", (4, 84, 84))])
def test_an_atari_id_gives_the_frames_that_it_did(env, shape):
    data = latest_checkpoint(STORED / "gru")
    torch.save(data | {"config": data["config"] | {"env": env, "vectorize": "loop"}}, "atari.pt")
    with EnvMaker.of(Checkpoint.read(Path("atari.pt")).config).single() as made:
        assert made.observation_space.shape == shape
