"""An algorithm outside the package owns its settings, its trajectory fields and its networks."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml

import axiomrl
from axiomrl.algorithms import DQN
from axiomrl.cli.flags import parse_flags
from tests.commands import axiomrl_command
from tests.running import ROOT, SMALL, latest_checkpoint, metrics_of, train_serially

ALGO = "predictive.py:Predictive"
QUICK = {"algo": ALGO, "env": "tests.probes:Quiz", "lr": 0.05, "epochs": 1, "minibatches": 1}
QUICK |= {"activation": "tanh"}  # which bears so high a rate


@pytest.fixture(autouse=True)
def its_file():
    shutil.copy(ROOT / "tests/outside/predictive.py", ".")


def probed(run):
    """What the stored probe gives for an observation whose first element is 1."""
    own = latest_checkpoint(run)["algorithms"][0]["private"]
    hidden = own["0.0.weight"][:, 0] + own["0.0.bias"]
    return (own["0.1.weight"] @ hidden + own["0.1.bias"]).item()


@pytest.mark.thorough
def test_it_trains_in_processes_and_resumes_with_its_network_and_its_settings():
    run = train_serially(**QUICK, multiple=3, probe_size=5, serial=False, num_workers=2, total_steps=2500)
    assert (probed("run"), metrics_of("run")[-1]["wrong_fields"]) == (pytest.approx(3, abs=0.2), 0)
    before = probed("run")
    resumed = axiomrl.train(
        parse_flags(["--run-dir", "run", "--multiple", "7"]), serial=True, lr=1e-9, total_steps=run.steps + 1
    )
    assert probed("run") == pytest.approx(before, abs=1e-5) and metrics_of("run")[-1]["probe_loss"] > 1
    assert latest_checkpoint("run")["algorithms"][0]["optimizers"][0]["counts"][0] == resumed.gradient_steps
    assert (
        yaml.safe_load(Path("run/config.yaml").read_text()).items()
        >= {"multiple": 7, "probe_size": 5}.items()
    )
    with pytest.raises(axiomrl.SettingsError, match="probe_size cannot change"):
        axiomrl.train(run_dir="run", probe_size=6)

    chances = axiomrl.load("run").probabilities([0, 0, 1])
    Path("predictive.py").unlink()
    script = "import axiomrl; print(axiomrl.load('run').probabilities([0, 0, 1]).tolist())"
    assert json.loads(subprocess.check_output([sys.executable, "-c", script])) == pytest.approx(
        chances, abs=1e-6
    )


@pytest.mark.thorough
def test_it_learns():
    agent = axiomrl.load(train_serially(**QUICK | {"lr": 0.003}, total_steps=4000))
    assert agent.act(torch.eye(3).numpy()).tolist() == [0, 1, 2]


@pytest.mark.thorough
def test_its_setting_is_swept(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    settings = QUICK | SMALL | {"serial": True, "total_steps": 2500}
    Path("grid.json").write_text(json.dumps({"settings": settings, "grid": {"multiple": [2, 4]}}))
    axiomrl_command("sweep", "grid.json")
    assert [probed(f"runs/grid/trial-{at}/seed-0") for at in (0, 1)] == pytest.approx([2, 4], abs=0.3)


def test_a_population_varies_it():
    train_serially(**QUICK, population=2, population_ranges={"multiple": [5, 9]})
    assert all(5 < metrics_of("run")[-1][f"member/{at}/multiple"] < 9 for at in (0, 1))


@pytest.mark.parametrize("naming", [["--algo", ALGO], ["--config", "mine.yaml"]])
@pytest.mark.thorough_after(1)
def test_its_help_shows_it(naming, capsys):
    Path("mine.yaml").write_text(f"algo: {ALGO}")
    with pytest.raises(SystemExit):
        parse_flags([*naming, "--help"])
    printed = " ".join(capsys.readouterr().out.split())
    assert "--probe-size N" in printed and "What the probe multiplies by." in printed
    train_serially(config=parse_flags([*naming, "--probe_size", "1e1"]), total_steps=1)
    assert latest_checkpoint("run")["config"]["probe_size"] == 10


def test_plain_help_loads_no_torch():
    script = "import atexit, sys; atexit.register(lambda: print('torch' in sys.modules))\n"
    script += "from axiomrl.cli.flags import parse_flags; parse_flags(['--help'])"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).endswith("False\n")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"multiple": -1}, "multiple cannot be -1"),
        ({"multipel": 1}, "unknown setting 'multipel'; did you mean 'multiple'"),
        ({"algo": "ppo", "multiple": 1}, "unknown setting 'multiple'"),
        ({"population": 2, "population_ranges": {"probe_size": [1, 2]}}, "'probe_size' is not one of"),
    ],
)
def test_a_bad_value_or_name_is_refused(settings, message):
    with pytest.raises(axiomrl.SettingsError, match=message):
        train_serially(**QUICK | settings)
    assert not Path("run").exists()


def test_a_file_may_leave_the_algorithm_to_a_flag_and_another_algorithm_drops_the_files_own():
    Path("own.yaml").write_text("actor_delay: 3\nenv: Pendulum-v1")
    train_serially(config="own.yaml", algo="td3", total_steps=1)
    train_serially(config="run/config.yaml", algo="sac", total_steps=1, run_dir="other")
    assert [latest_checkpoint(run)["config"].get("actor_delay") for run in ("run", "other")] == [3, None]


def test_an_extra_field_comes_back_from_replay_with_its_row():
    class Doubling(DQN):
        @classmethod
        def extra_fields(cls, policy, rows, decision):
            return {"twice": 2 * rows["observation"], "chosen": decision.action}

        def learn(self, batch):
            assert torch.equal(batch.rows["twice"], 2 * batch.rows["observation"])
            assert torch.equal(batch.rows["chosen"], batch.action)
            return super().learn(batch)

    first = train_serially(algo=Doubling, learning_starts=50, replay_ratio=0.1, save_replay=True)
    assert axiomrl.train(run_dir="run", total_steps=first.steps + 1).gradient_steps > first.gradient_steps > 0
