"""What test_ray.py runs inside a network namespace: python -m tests.ext.ray_scenes NAME."""

import signal
import socket
import sys
from pathlib import Path

import psutil

from benchmarks.cluster.nodes import ADDRESS, LoopbackRay
from tests.running import Launcher, metrics_of, wait_until

OWN_ENV = """
from neighbour import Quiz as Base

class Mine(Base):
    pass
"""

SETTER = """
import axiomrl

class Sets(axiomrl.Callback):
    def on_start(self, run):
        run.set_env_attr("{}", 5.0)
"""


def nodes_that_delivered(run):
    return {key for line in metrics_of(run.dir)[-1:] for key in line if key.endswith("/steps")}


def nodes_come_and_go(launch):
    Path("mine.py").write_text(OWN_ENV)
    Path("neighbour.py").write_text((Path(__file__).parent.parent / "probes.py").read_text())
    with LoopbackRay() as cluster:
        first = cluster.add_node()
        run = launch(
            "--ray",
            ADDRESS,
            "--env",
            "mine.py:Mine",
            "--num-envs",
            16,
            "--rollout",
            16,
            "--total-steps",
            "1e9",
        )
        run.wait_for_progress()
        Path("neighbour.py").unlink()  # so that a later node has only what was shipped
        cluster.kill(first)
        run.wait_for_output("has no node with CPUs")
        cluster.add_node()
        wait_until(lambda: len(nodes_that_delivered(run)) == 2 or run.process.poll() is not None)
        wait_until(
            lambda: (metrics_of(run.dir)[-1]["episode_return"] or 0) > 0.9 or run.process.poll() is not None
        )
        run.interrupt()
        wait_until(
            lambda: not [each for each in psutil.Process().children(True) if "axiomrl-" in each.name()]
        )
    node_steps, last = run.summary["node_steps"], metrics_of(run.dir)[-1]
    assert (len(node_steps), sum(node_steps.values()), run.summary["restarts"]) == (
        2,
        run.summary["steps"],
        0,
    ), run.output
    (lag,) = (last[key] for node in node_steps if (key := f"node/{node}/policy_lag") in last)
    assert 0 < lag <= last["max_policy_lag"] <= 4


def a_private_ray(launch):
    run = launch(
        "--ray",
        "local",
        "--algo",
        "dqn",
        "--learning-starts",
        100,
        "--total-steps",
        "1e9",
        "--num-workers",
        1,
    )
    run.wait_for_progress()
    listening = {each.laddr.ip for each in psutil.net_connections() if each.status == psutil.CONN_LISTEN}
    assert listening and listening <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}, listening
    run.process.send_signal(signal.SIGTERM)
    assert run.wait() == 143, run.output
    assert run.summary["gradient_steps"] > 0
    wait_until(lambda: not run.processes(), 30)


def an_envs_own_state(launch):
    """An env that had lost its state would report the second start's prize as its first."""
    for prize, steps in ((3, 500), (7, 1000)):
        flags = ("--env", "tests.task_envs:Veteran", "--env-kwargs", f'{{"prize": {prize}}}', "--num-envs", 4)
        run = launch("--ray", "local", *flags, "--rollout", 16, "--num-workers", 1, "--total-steps", steps)
        assert run.wait() == 0, run.output
    last = metrics_of(run.dir)[-1]
    assert (last["info/first_prize"], last["episode_return"] % 7, last["steps"] >= 1000) == (3, 0, True)


def a_mistyped_attribute(launch):
    flags = ("--ray", "local", "--callbacks", "setter.py:Sets", "--num-workers", 1)
    Path("setter.py").write_text(SETTER.format("gravty"))
    run = launch(*flags, "--total-steps", "1e9")
    assert (run.wait(), run.summary["status"]) == (1, "failed"), run.output
    assert "set_env_attr: " in run.output and "did you mean 'gravity'" in run.output, run.output
    Path("setter.py").write_text(SETTER.format("gravity"))
    run = launch(*flags, "--total-steps", run.summary["steps"] + 5000)
    assert (run.wait(), run.summary["status"]) == (0, "finished"), run.output


def nobody_home(launch):
    run = launch("--ray", "127.0.0.1:6379")
    assert (run.wait(), "no Ray answers at 127.0.0.1:6379" in run.output) == (2, True), run.output
    with socket.create_server(("127.0.0.1", 6379)):
        run = launch("--ray", "127.0.0.1:6379")
        assert (run.wait(), "no Ray answered at 127.0.0.1:6379" in run.output) == (1, True), run.output


if __name__ == "__main__":
    launcher = Launcher(Path.cwd())
    try:
        globals()[sys.argv[1]](launcher)
    finally:
        launcher.kill_leftovers()
