"""A simulator in a learner's own process, with the installed command."""

import json
import re
import shlex
import subprocess
from pathlib import Path

import pytest

import axiomrl
from axiomrl.runtime.processes.watchdog import STALL_SECONDS
from axiomrl.storage.folder import read_lines
from tests.running import BIN, ROOT, checkpoint_steps, metrics_of, weights_of

SMALL = ("--num-envs", 8, "--rollout", 8, "--total-steps", 640)
slow = pytest.mark.thorough


def simulator(name="Failing", **kwargs):
    return "--env", f"tests.simulators:{name}", "--env-kwargs", json.dumps({"built": "built"} | kwargs)


def built():
    """The size and the process of each simulator."""
    return [tuple(map(int, line.split())) for line in Path("built").read_text().splitlines()]


@pytest.mark.thorough
def test_one_simulator_serves_the_probe_training_and_evaluation_and_saves_on_a_signal(launch):
    flags = ("--num-workers", 32, "--eval-every", 2000, "--total-steps", "1e12", "--no-compile")
    run = launch(*simulator("Undeclared"), *SMALL[:4], *flags)
    run.wait_for_output("Evaluation at step", times=2)
    assert built() == [(8, run.child("learner").pid)] and len(run.processes()) == 2
    run.interrupt()
    assert checkpoint_steps(run.dir)[-1] == run.summary["steps"] and run.processes() == []
    assert "no use for --num-workers" in run.output and run.output.count("no final observation") == 1
    assert read_lines(run.dir / "evaluations.jsonl")[0]["steps"] == 2048


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("nan", r"env 2 of the simulator returned NaN in .* at its step 20\. The pipeline is being rebuilt"),
        ("crash", "the simulator crashed: the learner process was ended by signal 11"),
        pytest.param("raise", "the simulator raised at its step 20: RuntimeError: the solver", marks=slow),
        pytest.param(
            "hang", r"(?s)simulators.py.* in step.*simulator hung for over 3 s \(--step-", marks=slow
        ),
    ],
)
@pytest.mark.thorough
def test_a_failing_simulator_is_named_and_built_anew(launch, fault, message):
    Path("once").touch()
    run = launch(*simulator(fault=fault, marker="once"), *SMALL, "--step-timeout", 3)
    assert run.wait() == 0, run.output
    assert re.search(message, run.output), run.output
    assert (run.summary["status"], run.summary["restarts"], run.summary["steps"]) == ("finished", 1, 640)
    assert len(built()) == 2 and weights_of(run.dir).isfinite().all() and run.processes() == []
    assert (128 in checkpoint_steps(run.dir)) == (fault in ("nan", "raise"))  # what it had learned is kept


@slow
def test_a_slow_start_is_not_taken_for_a_hang_at_first_or_after_a_fault(launch):
    Path("once").touch()
    flags = simulator(fault="crash", marker="once", start_seconds=STALL_SECONDS + 3)
    run = launch(*flags, *SMALL, "--step-timeout", 2)
    assert (run.wait(), run.summary["restarts"], len(built())) == (0, 1, 2), run.output


@slow
def test_a_start_that_never_ends_is_named(launch):
    run = launch(*simulator(start_seconds=600), "--simulator", "--start-timeout", 5)
    assert run.wait() == 1 and "5 s without an answer (--start-timeout)" in run.output
    assert run.processes() == []


@pytest.mark.thorough
def test_each_learner_has_a_simulator_with_its_share_of_the_envs(launch):
    run = launch(*simulator("OlderNames"), *SMALL, "--learners", 2)
    assert run.wait() == 0, run.output
    (size, first), (other_size, second) = built()
    assert (size, other_size) == (4, 4) and first != second
    last = metrics_of(run.dir)[-1]
    assert (last["steps"], last["gradient_steps"], last["episodes"]) == (640, 160, 8)


@slow
def test_a_deterministic_run_repeats_in_one_process():
    settings = {"env": "tests.simulators:OlderNames", "num_envs": 8, "rollout": 8, "total_steps": 640}
    axiomrl.train(**settings, deterministic=True, run_dir="apart")
    axiomrl.train("apart/config.yaml", serial=True, run_dir="again")
    assert weights_of("apart").equal(weights_of("again"))


@pytest.mark.thorough
def test_bench_builds_one_simulator_and_gives_a_command(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    command = [
        BIN / "axiomrl",
        "bench",
        *simulator("Undeclared"),
        "--device",
        "cpu",
        "--seconds",
        "1",
        "--json",
    ]
    found = json.loads(subprocess.check_output(command))
    assert len(built()) == 1 and "--simulator" in shlex.split(found["command"])
    assert 0 < found["steps_per_second"] <= min(found["alone"].values())
