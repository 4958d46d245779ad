"""Work is not lost: to any stop signal, to whatever blocks a stop, or to a simulator that is down."""

import json
import os
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.running import PATIENCE, ROOT, checkpoint_steps, metrics_of, wait_until

ENDLESS = ("--num-envs", 4, "--num-workers", 2, "--total-steps", "1e12", "--epochs", 1, "--minibatches", 1)
BLOCKING = """
import os, sys, time, axiomrl

def block(run, metrics):
    open("blocked", "w").close()
    time.sleep(600) if sys.argv[1] == "callback" else print("x" * 1_000_000, flush=True)

axiomrl.train(env="tests.awkward_envs:Remote", num_envs=4, num_workers=1, device="cpu", total_steps=10**12,
              run_dir="run", callbacks=block, serial=sys.argv[2] == "serial")
"""


@pytest.mark.thorough
def test_a_hang_up_saves(launch):
    run = launch("--env", "tests.awkward_envs:Remote", *ENDLESS).wait_for_progress()
    run.process.send_signal(signal.SIGHUP)
    assert run.wait() == 128 + signal.SIGHUP
    assert (
        run.summary["status"] == "interrupted" and checkpoint_steps(run.dir)[-1] == run.summary["steps"] > 0
    )


@pytest.mark.parametrize("mode", ["serial", "processes"])
@pytest.mark.parametrize("what", ["pipe", "callback"])
@pytest.mark.thorough
def test_a_stop_saves_past_a_callback_that_blocks_or_a_pipe_that_is_full(what, mode):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    with subprocess.Popen(
        [sys.executable, "-c", BLOCKING, what, mode], stdout=subprocess.PIPE, env=environment
    ) as process:
        try:
            wait_until(Path("blocked").exists)
            if what == "pipe":  # Python sees no signal that comes just before a write which then blocks
                wait_until(lambda: select.select([process.stdout], [], [], 0)[0])
            process.terminate()
            assert process.wait(PATIENCE) == -signal.SIGTERM
        finally:
            process.kill()
    summary = json.loads(Path("run/summary.json").read_text())
    assert summary["status"] == "interrupted" and checkpoint_steps("run")[-1] == summary["steps"] > 0


@pytest.mark.parametrize("lazy", [False, pytest.param(True, marks=pytest.mark.thorough)])
@pytest.mark.thorough
def test_a_simulator_that_is_down_is_waited_for_at_the_cost_of_one_recovery(lazy, launch):
    flags = ("--env-kwargs", json.dumps({"lazy": lazy}), "--max-restarts", 2, "--step-timeout", 1.5)
    flags += ("--wrappers", "tests.toy_envs:Unhurried")
    run = launch("--env", "tests.awkward_envs:Remote", *ENDLESS, *flags).wait_for_progress()
    Path("down").touch()
    run.wait_for_output("The env is down", times=2)
    time.sleep(2)  # past --step-timeout, which a wait must not trip
    Path("down").unlink()
    run.wait_for_progress().wait_for_progress().interrupt()
    assert run.output.count("The env was rebuilt") == 1 and "hung" not in run.output


@pytest.mark.thorough
def test_a_simulator_that_stays_down_ends_the_run_with_its_work_saved(launch):
    run = launch("--env", "tests.awkward_envs:Remote", *ENDLESS, "--outage-timeout", 12).wait_for_progress()
    Path("down").touch()
    assert run.wait() == 1 and "has been down for 12 s (--outage-timeout): ConnectionError" in run.output
    assert checkpoint_steps(run.dir)[-1] == metrics_of(run.dir)[-1]["steps"] and "wedged" not in run.output
