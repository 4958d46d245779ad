"""Each fault that a run must survive or end cleanly on, with the installed command and real processes."""

import json
import os
import re
import signal
from pathlib import Path

import psutil
import pytest

import axiomrl
from benchmarks.common import python_path
from tests.running import SMALL, checkpoint_steps, metrics_of, wait_until, weights_of

TWO_WORKERS = ("--num-workers", 2, "--num-envs", 4, "--inference", "central")
ENDLESS = (*TWO_WORKERS, "--total-steps", "1e12")
IDLING = (*ENDLESS, "--wrappers", "tests.toy_envs:Unhurried", "--epochs", 1, "--minibatches", 1)
LIKE_CONDA = "import os\nfor name in ('memfd_create', 'pidfd_open'):\n    vars(os).pop(name, None)"
REBUILT = "The pipeline is being rebuilt"


def faulty(fault, **kwargs):
    return "--env", "tests.probes:Faulty", "--env-kwargs", json.dumps({"fault": fault, **kwargs})


def noting_closes():
    Path("open").mkdir()
    return "--env", "tests.toy_envs:NotesClosing", "--env-kwargs", '{"folder": "open"}'


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raise", r"env \d \(worker \d\) raised at its step \d+: RuntimeError: the simulator lost"),
        ("nan", r"env \d \(worker \d\) returned NaN in observation at its step \d+"),
        ("exit", r"worker \d exited with code 139 while it ran env \d"),
        ("hang", r"(?s)probes.py.* in step.*env \d \(worker \d\) hung for over 3 s"),
    ],
)
@pytest.mark.thorough_after(1)
def test_a_failing_env_is_rebuilt_and_named(launch, fault, message):
    # ppo waits for every worker, so the run cannot finish without the one that failed.
    quick = ("--algo", "ppo", "--epochs", 1, "--minibatches", 1, "--total-steps", 1200, "--step-timeout", 3)
    run = launch(*faulty(fault, marker="once", at=200), *TWO_WORKERS, *quick)
    assert run.wait() == 0, run.output
    assert re.search(message, run.output), run.output
    assert (run.summary["status"], run.summary["restarts"]) == ("finished", 1)
    assert weights_of(run.dir).isfinite().all()
    assert run.processes() == []


@pytest.mark.thorough
def test_killed_children_are_replaced_and_the_curve_stays_whole_also_on_a_python_like_condas(launch):
    Path("sitecustomize.py").write_text(LIKE_CONDA)
    prefix = ["env", f"PYTHONPATH={Path.cwd()}:{python_path()}"]
    run = launch(*IDLING, "--algo", "ppo", "--checkpoint-seconds", 2, prefix=prefix).wait_for_progress()
    survivors = [run.child(role) for role in ("w0", "learner", "inference")]
    run.child("w1").kill()
    run.wait_for_output("worker 1 was ended by signal 9")
    run.wait_for_progress().wait_for_progress()
    assert all(each.is_running() for each in survivors)

    for times, role in enumerate(["learner", "inference", "forks"], 1):
        saved = wait_until(lambda: checkpoint_steps(run.dir)[-1])  # one that holds some training
        curve = [line for line in metrics_of(run.dir) if line["steps"] <= saved]
        assert curve[-1]["steps"] == saved
        run.child(role).kill()
        run.wait_for_output(REBUILT, times)
        run.wait_for_progress().wait_for_progress()
        assert metrics_of(run.dir)[: len(curve)] == curve  # a start from further back would rewrite it
    run.interrupt()
    steps = [line["steps"] for line in metrics_of(run.dir)]
    assert steps == sorted(set(steps))
    assert run.summary["restarts"] == 4
    assert run.processes() == []


@pytest.mark.thorough
def test_a_wedged_queue_is_rebuilt(launch):
    run = launch(*IDLING, "--env", "tests.runtime.wedging:WedgesTheQueue").wait_for_progress()
    Path("wedge").touch()
    run.wait_for_output("a queue is wedged")
    run.wait_for_progress().interrupt()
    assert run.processes() == []


@pytest.mark.thorough
def test_too_many_recoveries_end_the_run_with_the_envs_traceback(launch):
    run = launch(*faulty("raise", at=300), *ENDLESS, "--max-restarts", 2, "--rollout", 128)
    assert run.wait() == 1
    assert "--max-restarts" in run.output
    assert 'raise RuntimeError("the simulator lost its connection")' in run.output
    assert run.summary["status"] == "failed"
    assert run.output.count("lost its connection. ") == 2 <= run.summary["restarts"]  # a wave counts once
    assert checkpoint_steps(run.dir)[-1] == run.summary["steps"] > 0
    assert run.processes() == []


@pytest.mark.thorough
def test_a_worker_that_cannot_start_ends_the_run(launch):
    run = launch("--env", "tests.toy_envs:FailsToStart", "--env-kwargs", '{"good": 3}', *ENDLESS)
    assert run.wait() == 1
    assert 'raise ConnectionError("no licence is free")' in run.output
    assert (run.summary["status"], run.summary["restarts"]) == ("failed", 0)
    assert checkpoint_steps(run.dir)
    assert run.processes() == []


@pytest.mark.parametrize(("how", "message"), [("crash", "signal 11"), ("hang", "--step-timeout")])
@pytest.mark.thorough
def test_an_env_that_crashes_or_hangs_as_it_is_made_gives_its_traceback(how, message, capfd):
    earlier_children = psutil.Process().children()
    with pytest.raises(axiomrl.RunError, match=message):
        axiomrl.train(
            env="tests.toy_envs:BreaksAtOnce", env_kwargs={"how": how}, step_timeout=3, run_dir="run"
        )
    assert re.search(r"toy_envs.py.* in __init__", capfd.readouterr().err)
    assert json.loads(Path("run/summary.json").read_text())["status"] == "failed"
    assert set(psutil.Process().children()) <= set(earlier_children)


@pytest.mark.thorough
def test_a_serial_stop_saves_although_an_env_will_not_close_and_no_output_can_be_written(launch):
    to_full_disk = ["sh", "-c", 'exec "$@" > /dev/full 2>&1', "sh"]
    run = launch(
        "--env", "tests.toy_envs:SlowToClose", "--serial", "--total-steps", "1e12", prefix=to_full_disk
    )
    run.wait_for_progress().wait_for_progress().interrupt()
    assert checkpoint_steps(run.dir)[-1] == run.summary["steps"] > 0


@pytest.mark.thorough
def test_an_exception_in_the_learner_ends_the_run_with_its_traceback(launch):
    run = launch(*ENDLESS, "--encoder", "tests.torch_parts:FailsToLearn")
    assert run.wait() == 1
    assert 'raise ArithmeticError("this network will not learn")' in run.output
    assert run.processes() == []


@pytest.mark.thorough
def test_a_nan_gradient_is_named_and_reaches_no_checkpoint():
    settings = SMALL | {"num_workers": 1, "total_steps": 10**12, "max_restarts": 3, "run_dir": "run"}
    with pytest.raises(axiomrl.RunError, match=r"NaN or infinite in the batch that ended at step \d+"):
        axiomrl.train(encoder="tests.torch_parts:PoisonsGradients", **settings)
    assert weights_of("run").isfinite().all()


@pytest.mark.parametrize(
    ("number", "kill"), [(signal.SIGINT, os.killpg), (signal.SIGTERM, None), (signal.SIGUSR1, os.kill)]
)
@pytest.mark.thorough_after(1)
def test_a_stop_signal_saves_closes_the_envs_and_leaves_nothing(launch, number, kill):
    run = launch(*noting_closes(), *IDLING).wait_for_progress()
    if kill:
        kill(run.process.pid, number)
    else:  # as SLURM does
        for process in run.processes():
            process.send_signal(number)
    assert run.wait() == 128 + number, run.output
    assert (run.summary["status"], run.summary["restarts"]) == ("interrupted", 0)
    assert checkpoint_steps(run.dir)[-1] == run.summary["steps"] > 0
    assert list(Path("open").iterdir()) == []
    assert run.processes() == []


@pytest.mark.parametrize("placement", [TWO_WORKERS, ["--serial"]], ids=["processes", "serial"])
@pytest.mark.thorough
def test_a_stop_signal_does_not_wait_for_a_hung_env(launch, placement):
    run = launch("--env", "tests.toy_envs:Sleepy", "--env-kwargs", '{"seconds": 3600}', *placement)
    wait_until(Path("stepping").exists)
    run.interrupt()
    assert run.summary["status"] == "interrupted"
    assert run.processes() == []


@pytest.mark.thorough
def test_a_killed_runner_leaves_nothing_and_its_folder_is_locked_only_while_it_lives(launch):
    shared_memory = set(Path("/dev/shm").iterdir())
    run = launch(*noting_closes(), *IDLING).wait_for_progress()
    assert (
        len(run.processes()) == 10
    )  # runner, learner, inference, fork_server, 2 workers and 4 children of envs
    second = launch()
    assert second.wait() == 2
    assert "another run is still using" in second.output

    run.process.kill()
    wait_until(lambda: run.processes() == [], seconds=30)
    wait_until(
        lambda: set(Path("/dev/shm").iterdir()) <= shared_memory, seconds=30
    )  # other tests pass through
    assert launch("--serial", "--total-steps", 1).wait() == 0
