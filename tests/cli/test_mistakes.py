"""No ordinary mistake or damaged file ends in a traceback."""

import errno
import fcntl
import shutil
import subprocess
from pathlib import Path

import pytest
import torch

import axiomrl
from axiomrl.cli.flags import parse_flags
from axiomrl.envs.making.maker import EnvMaker
from tests.commands import axiomrl_command
from tests.running import BIN, PATIENCE, ROOT, metrics_of, train_serially

STORED = ROOT / "tests/fixtures/format-3"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--population 1e6", "population cannot be"),
        ("--num-workers 1e9", "num_workers cannot be"),
        ("--algo dqn --n-step 1e9", "n_step cannot be"),
        ("--hidden 1000000 1000000", "hidden cannot be"),
        ("--hidden 100000 100000 100000 100000", "the buffers need"),
        ("--rnn gru --rnn-size 1e6", "rnn_size cannot be"),
        ("--num-envs 1e8 --rollout 1e4", "the buffers need"),
        ("--total-steps 500.000", "a point starts a fraction"),
        ("--run-dir ~nosuchuser/r", "no home folder for ~nosuchuser"),
    ],
)
def test_an_absurd_flag_is_refused_before_any_env_is_made(flags, message, monkeypatch):
    monkeypatch.delattr(EnvMaker, "single")
    monkeypatch.delattr(EnvMaker, "vector")
    with pytest.raises(axiomrl.SettingsError, match=message):
        axiomrl.train(parse_flags(["--serial", *flags.split()]))
    assert not list(Path().iterdir())


@pytest.mark.thorough
def test_timeouts_beyond_any_clock_mean_never(launch):
    flags = [f"--{kind}-timeout=1e12" for kind in ("step", "start", "update", "outage")]
    run = launch(*flags, "--num-envs", 2, "--total-steps", 200, "--eval-every", 200, "--max-seconds", 1e300)
    assert run.wait() == 0 and "warning" not in run.output, run.output


@pytest.mark.thorough
def test_a_reader_that_leaves_early_causes_no_traceback():
    command = f"'{BIN}/axiomrl' eval '{STORED}' --episodes 1 | true"
    assert not subprocess.run(command, shell=True, capture_output=True, timeout=PATIENCE, check=True).stderr


@pytest.mark.parametrize("content", [b"", b"\0" * 9, b"caf\xe9", b"[1]", b"{}", b'{"steps": "x"}'], ids=repr)
@pytest.mark.thorough
def test_any_file_of_a_run_may_be_damaged(content):
    first = train_serially(algo="dqn", save_replay=True, eval_every=200, eval_episodes=1, run_dir="whole")
    files = [file.relative_to("whole") for file in Path("whole").rglob("*") if file.is_file()]
    assert {"config.yaml", "metrics.jsonl", "index.npz", "evaluations.jsonl"} <= {each.name for each in files}
    for file in files:
        shutil.rmtree("run", ignore_errors=True)
        (shutil.copytree("whole", Path("run")) / file).write_bytes(content)
        for attempt in (
            lambda: axiomrl_command("compare", "run"),
            lambda: axiomrl.train(run_dir="run", total_steps=first.steps + 1),
        ):
            try:
                attempt()
            except (axiomrl.SettingsError, axiomrl.RunError) as error:
                assert "run" in str(error) and "Traceback" not in str(error)
    assert metrics_of("whole")[-1]["steps"] == first.steps


@pytest.mark.parametrize("model", [{"weight": torch.ones(3)}, torch.nn.Linear(1, 1)], ids=["state", "module"])
def test_another_projects_model_is_not_called_damaged(model):
    torch.save(model, "model.pt")
    with pytest.raises(axiomrl.SettingsError, match="is not an AxiomRL checkpoint"):
        axiomrl.load("model.pt")


def test_a_file_system_with_no_locks_gets_a_warning(monkeypatch, caplog):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "lockf", refuse)
    assert train_serially().status == "finished" and "Cannot lock" in caplog.text
