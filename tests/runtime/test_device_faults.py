"""What a device can do to a run: hang in a call, or crash in a capture."""

import re
from pathlib import Path

import pytest

from axiomrl.runtime import supervisor
from axiomrl.runtime.processes.watchdog import Stopwatch
from axiomrl.shared.messages import Fault
from axiomrl.shared.telemetry import Telemetry
from tests.running import metrics_of

SMALL = ("--num-workers", 1, "--num-envs", 8, "--rollout", 8, "--epochs", 1, "--minibatches", 1)
QUIZ = (*SMALL, "--env", "tests.probes:Quiz", "--inference", "central", "--lr", 0.03, "--total-steps", 8000)


@pytest.mark.thorough
def test_an_update_or_an_inference_call_that_spins_is_a_fault_like_any_other(launch):
    flags = ("--encoder", "tests.torch_parts:Spins", "--total-steps", "1e12", "--update-timeout", 4)
    run = launch(*SMALL, *flags).wait_for_progress()
    for file, what in {"learning": "an update", "acting": "an inference call"}.items():
        Path(file).touch()
        run.wait_for_output(f"{what} hung for over 4 s (--update-timeout). The pipeline is being rebuilt")
        run.wait_for_progress().wait_for_progress()
    run.interrupt()
    assert len(re.findall(r"torch_parts.py.* in forward", run.output)) == 2
    assert (run.summary["restarts"], run.processes()) == (2, [])


@pytest.mark.thorough
def test_a_slow_first_update_is_no_fault(launch):
    run = launch(*SMALL, "--encoder", "tests.torch_parts:SlowAtFirst", "--total-steps", 200)
    assert (run.wait(), run.summary["restarts"]) == (0, 0), run.output


def test_a_gradient_step_restarts_the_default_limit_and_only_a_return_restarts_a_given_one():
    telemetry = Telemetry(1, 1, 1, keeps_spans=False)
    given, default = (Stopwatch.of_calls(telemetry["learner"], is_given) for is_given in (True, False))
    meter = telemetry.meter("learner")

    def after(seconds):
        given.tick(0)
        default.tick(0)
        return [given.tick(seconds).item(), default.tick(seconds).item()]

    with meter:
        assert after(5) == [5, 5]
        meter.beat()
        assert after(2) == [7, 2]
    assert after(9) == [0, 0]


def test_faults_that_are_far_apart_end_a_run_that_gets_no_further(monkeypatch):
    now, fault = [0], Fault("it hung", "It was rebuilt.")
    monkeypatch.setattr(supervisor, "monotonic", lambda: now[0])
    stuck, moving = supervisor.Recoveries(2), supervisor.Recoveries(2)
    for now[0] in (1000, 2000, 3000):
        moving.note_progress()
        verdicts = [each.admit(fault) is None for each in (stuck, moving)]
    assert verdicts == [False, True]


@pytest.mark.gpu
@pytest.mark.thorough
def test_a_crash_in_a_capture_is_told_in_one_line_and_the_run_goes_on_eagerly(launch):
    run = launch(*QUIZ, "--device", "cuda", "--encoder", "tests.torch_parts:CrashesInCapture")
    assert run.wait() == 0 and run.output.count("without CUDA graphs") == 1, run.output
    assert (run.summary["restarts"], run.processes()) == (0, [])
    assert metrics_of(run.dir)[-1]["episode_return"] > 0.8
