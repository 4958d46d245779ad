"""Speed and costs on a real Ray, whose nodes share this machine's loopback.

    python -m benchmarks.cluster [PART ...]

It moves itself into a network namespace with no way out. Run it with nothing else running.
"""

import os
import sys
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from subprocess import DEVNULL
from tempfile import TemporaryDirectory

import psutil
import tyro

from axiomrl.cli.flags import as_flags
from benchmarks.cluster.isolation import PREFIX, is_isolated
from benchmarks.cluster.nodes import ADDRESS, LoopbackRay
from benchmarks.common import axiomrl_run, chosen, read_metrics, record
from benchmarks.speed.timing import SECONDS, Timer, rates_in_turn, time_ours
from benchmarks.speed.workloads import WORKLOADS, settings_for

TIMED = ("cheetah", "pong")
ROUNDS, COST_SECONDS = 3, 15


def wait_until(condition: Callable[[], object], run: psutil.Popen) -> None:
    while not condition():
        if run.poll() is not None:
            sys.exit(f"the run ended early, with exit code {run.returncode}")
        time.sleep(0.1)


def steps_of(folder: Path) -> int:
    return max((line["steps"] for line in read_metrics(folder)), default=0)


def speed() -> None:
    result = {}
    for name in TIMED:
        settings = settings_for(WORKLOADS[name])
        seconds = 2 * SECONDS  # a node starts its workers within the training time
        timers: dict[str, Timer] = {
            "plain": partial(time_ours, settings, seconds),
            "ray": partial(time_ours, settings | {"ray": "local"}, seconds),
        }
        result[name] = rates_in_turn(timers, ROUNDS)
    record("cluster/speed", result)


def usage(run: psutil.Popen, cluster: LoopbackRay, node: psutil.Popen, folder: Path) -> Counter[str]:
    """So far: steps, bytes over the network, and each role's CPU microseconds."""
    steps = steps_of(folder)
    wait_until(lambda: steps_of(folder) > steps, run)  # so that all are read as a report comes
    used = Counter({"steps": steps_of(folder), "bytes": psutil.net_io_counters().bytes_sent})
    roles = {"store": cluster.head.children(recursive=True), "node": node.children(recursive=True)}
    for role in ("learner", "gateway"):
        roles[role] = [each for each in run.children() if each.name() == f"axiomrl-{role}"]
    for role, processes in roles.items():
        used[role] = round(1e6 * sum(sum(each.cpu_times()[:2]) for each in processes))
    return used


def cost_per_step(workload: str) -> dict[str, float]:
    with TemporaryDirectory() as name, LoopbackRay() as cluster:
        folder, node = Path(name), cluster.add_node()
        flags = as_flags(settings_for(WORKLOADS[workload]) | {"ray": ADDRESS})
        run = psutil.Popen(axiomrl_run(*flags, "--run-dir", folder), stdout=DEVNULL)
        wait_until(lambda: len(read_metrics(folder)) > 3, run)
        before = usage(run, cluster, node, folder)
        time.sleep(COST_SECONDS)
        used = usage(run, cluster, node, folder) - before
        run.terminate()
        run.wait()
    return {key: round(value / used["steps"], 2) for key, value in used.items() if key != "steps"}


def costs() -> None:
    record("cluster/costs", {name: cost_per_step(name) for name in TIMED})


PARTS = {"speed": speed, "costs": costs}


def main(parts: tuple[str, ...] = tuple(PARTS), /) -> None:
    """Args:
    parts: Which to run.
    """
    if not is_isolated():
        os.execvp(PREFIX[0], [*PREFIX, sys.executable, "-m", "benchmarks.cluster", *parts])
    for name in chosen(parts, PARTS):
        PARTS[name]()


if __name__ == "__main__":
    tyro.cli(main)
