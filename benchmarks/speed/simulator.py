"""A batched simulator on the CPU, beside rsl_rl."""

import time
from functools import partial
from pathlib import Path

from benchmarks.common import peer_command, peer_result, record
from benchmarks.speed.time_to_score import race_ours
from benchmarks.speed.timing import SECONDS, Timer, rates_in_turn, time_ours, time_peer
from benchmarks.workload import JOINTS_WORKLOAD, Request

WORK = JOINTS_WORKLOAD.shrunk(8)
RACE_STEPS = 1_500_000


def measure(venvs: Path, rounds: int) -> None:
    """Steps a second, with the same network and gradient steps."""
    command = peer_command(venvs, "sb3", "time_rsl_rl", Request(WORK, SECONDS).as_argument())
    timers: dict[str, Timer] = {
        "axiomrl": partial(time_ours, WORK.settings("cpu")),
        "rsl_rl": partial(time_peer, command),
    }
    record("joints/speed", {"runs": rates_in_turn(timers, rounds)})


def race(venvs: Path, rounds: int) -> None:
    """Seconds from the launch until each first has the return that rsl_rl ends with. A round is a seed."""
    runs = []
    for seed in range(1, rounds + 1):
        request = Request(WORK, seconds=0, steps=RACE_STEPS, seed=seed)
        command = peer_command(venvs, "sb3", "time_rsl_rl", request.as_argument())
        launched = time.time()
        curve = peer_result(command)["curve"]
        score = curve[-1][2]
        theirs = next(moment for moment, _, reached in curve if reached >= score) - launched
        flags = ("--config", "simulator", "--num-envs", WORK.envs, "--total-steps", RACE_STEPS)
        ours = race_ours(WORK.env, score, seed, *flags)
        runs.append({"score": round(score, 1), "rsl_rl": round(theirs, 1), "axiomrl": ours})
        print(runs[-1], flush=True)
    record("joints/to-score", {"runs": runs})
