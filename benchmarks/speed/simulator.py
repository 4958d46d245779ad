"""A batched simulator beside rsl_rl, on the CPU, in alternating runs. Run it with nothing else running.

python -m benchmarks.speed.simulator
"""

import json
import subprocess
import time
from pathlib import Path
from statistics import median
from typing import Any

import tyro

from axiomrl.cli.flags import as_flags
from benchmarks.common import PEERS, ROOT, VENVS, record
from benchmarks.gpu.timing import settings_for
from benchmarks.gpu.workloads import WORKLOADS
from benchmarks.speed.throughput import time_training
from benchmarks.speed.time_to_score import time_ours

SHRINK, SECONDS, RACE_STEPS = 8, 8, 1_500_000
WORK = WORKLOADS["joints"].shrunk(SHRINK)


def ask_rsl_rl(venvs: Path, **request: Any) -> dict[str, Any]:
    """What its script prints last."""
    request |= {"workload": "joints", "shrink": SHRINK, "device": "cpu"}
    command = [venvs / "sb3/bin/python", "-m", "benchmarks.gpu.peers.time_rsl_rl", json.dumps(request)]
    return json.loads(subprocess.check_output(command, cwd=ROOT).splitlines()[-1])


def speed(venvs: Path, rounds: int) -> None:
    """Steps a second, with the same network and gradient steps."""
    flags: list[object] = [*as_flags(settings_for(WORK, "cpu") | {"device": "cpu"})]
    timers = {
        "axiomrl": lambda: time_training(flags, SECONDS),
        "rsl_rl": lambda: ask_rsl_rl(venvs, seconds=SECONDS),
    }
    runs: dict[str, list[float]] = {name: [] for name in timers}
    for number in range(rounds):
        for name in list(timers)[:: (-1) ** number]:
            runs[name].append(timers[name]()["steps_per_second"])
    ratios = [round(ours / theirs, 2) for ours, theirs in zip(*runs.values(), strict=True)]
    record("joints/speed", {"ratio": median(ratios), "ratios": ratios, "runs": runs})


def race(venvs: Path, seeds: tuple[int, ...]) -> None:
    """Seconds from the launch until each first has the return that rsl_rl ends with."""
    runs = []
    for seed in seeds:
        launched, curve = time.time(), ask_rsl_rl(venvs, steps=RACE_STEPS, seed=seed)["curve"]
        score = curve[-1][2]
        theirs = next(moment for moment, _, reached in curve if reached >= score) - launched
        flags = ("--config", "simulator", "--num-envs", WORK.envs, "--total-steps", RACE_STEPS)
        ours = time_ours(WORK.env, score, seed, *flags)
        runs.append({"score": round(score, 1), "rsl_rl": round(theirs, 1), "axiomrl": ours})
        print(runs[-1], flush=True)
    ratio = median(run["rsl_rl"] / run["axiomrl"] for run in runs)
    record("joints/to-score", {"ratio": round(ratio, 2), "runs": runs})


def main(rounds: int = 5, seeds: tuple[int, ...] = (1, 2, 3), venvs: Path = VENVS) -> None:
    """Args:
    rounds: Timings of each trainer; the median of the rounds' ratios counts. With 0 there are none.
    seeds: Those of the races to a score.
    venvs: Where the peers are installed.
    """
    subprocess.run([PEERS / "setup", venvs, "sb3"], check=True)
    if rounds:
        speed(venvs, rounds)
    if seeds:
        race(venvs, seeds)


if __name__ == "__main__":
    tyro.cli(main)
