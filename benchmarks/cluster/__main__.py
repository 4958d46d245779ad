"""Learning, speed and costs on a real Ray, whose nodes share this machine's loopback.

    python -m benchmarks.cluster [PART ...]

It moves itself into a network namespace with no way out. Run all but `learning` with nothing else running.
"""

import os
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from statistics import median
from subprocess import DEVNULL
from tempfile import TemporaryDirectory

import psutil
import tyro

from benchmarks.cluster.isolation import PREFIX, is_isolated
from benchmarks.cluster.nodes import ADDRESS, LoopbackRay
from benchmarks.common import axiomrl_run, greedy_return, read_metrics, read_summary, record
from benchmarks.peers.workloads import WORKLOADS
from benchmarks.speed.throughput import OUR_SECONDS, flags_for, time_training

STEPS, KILLED_AT = 500_000, 100_000
TIMED = ("cheetah", "pong")
ROUNDS, COST_SECONDS, SETTLING_SECONDS = 3, 15, 10


def wait_until(condition: Callable[[], object], run: psutil.Popen) -> None:
    while not condition():
        if run.poll() is not None:
            sys.exit(f"the run ended early, with exit code {run.returncode}")
        time.sleep(0.1)


def steps_of(folder: Path) -> int:
    return max((line["steps"] for line in read_metrics(folder)), default=0)


def living(name: str = "") -> list[str]:
    """The other processes of this network namespace, also those that have lost their parent."""
    own, found = Path("/proc/self/ns/net").readlink(), []
    for process in psutil.process_iter(["name"]):
        with suppress(OSError):
            if process.pid != os.getpid() and Path(f"/proc/{process.pid}/ns/net").readlink() == own:
                found.append(process.info["name"])
    return [each for each in found if name in each]


def left_behind(name: str = "") -> list[str]:
    deadline = time.monotonic() + SETTLING_SECONDS
    while (found := living(name)) and time.monotonic() < deadline:
        time.sleep(0.2)
    return found


def learn(algo: str, churn: bool) -> dict[str, object]:
    with TemporaryDirectory() as name, LoopbackRay() as cluster:
        folder, doomed, _ = Path(name), cluster.add_node(), cluster.add_node()
        flags = ("--algo", algo, "--seed", 1, "--total-steps", STEPS, "--ray", ADDRESS, "--run-dir", folder)
        run = psutil.Popen(axiomrl_run(*flags))
        if churn:
            wait_until(lambda: steps_of(folder) > KILLED_AT, run)
            cluster.kill(doomed)
            cluster.add_node()
        exit_code, left = run.wait(), left_behind("axiomrl") + left_behind("ray::Node")
        result = {"exit_code": int(exit_code), "greedy": greedy_return(folder)} | read_summary(folder)
    return result | {"left_behind": left + left_behind()}


def learning() -> None:
    cases = {
        f"{algo}{' with churn' * churn}": (algo, churn) for algo in ("appo", "dqn") for churn in (False, True)
    }
    record("cluster/learning", {"runs": {name: learn(*case) for name, case in cases.items()}})


def speed() -> None:
    result = {}
    for name in TIMED:
        rates: dict[str, list[float]] = {"plain": [], "ray": []}
        for _ in range(ROUNDS):
            for own, more in zip(rates.values(), ([], ["--ray", "local"]), strict=True):
                # Twice as long as usual, since a node starts its workers within the training time.
                own.append(
                    time_training(flags_for(WORKLOADS[name]) + more, 2 * OUR_SECONDS)["steps_per_second"]
                )
        result[name] = rates | {"ratio": round(median(rates["ray"]) / median(rates["plain"]), 2)}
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
        flags = [*flags_for(WORKLOADS[workload]), "--total-steps", "1e12", "--ray", ADDRESS]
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


PARTS = {"learning": learning, "speed": speed, "costs": costs}


def main(parts: tuple[str, ...] = tuple(PARTS), /) -> None:
    """Args:
    parts: Which to run.
    """
    if not is_isolated():
        os.execvp(PREFIX[0], [*PREFIX, sys.executable, "-m", "benchmarks.cluster", *parts])
    for name in parts:
        PARTS[name]()


if __name__ == "__main__":
    tyro.cli(main)
