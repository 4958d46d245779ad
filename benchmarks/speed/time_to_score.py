"""Seconds from the launch to a score, with each trainer on its own published settings."""

import math
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from benchmarks.common import axiomrl_run, importing_environment, peer_command, read_metrics, record

RACES = {"cartpole": ("CartPole-v1", 475), "cheetah": ("HalfCheetah-v4", 1400), "hopper": ("Hopper-v4", 2000)}
MOST_SECONDS = 1800
POLL_SECONDS = 0.2


def seconds_until(reached: Callable[[], bool], command: list[str], limit: float, **options: object) -> float:
    """Infinite if the limit passes, or training ends, first."""
    launched, quiet = time.monotonic(), subprocess.DEVNULL
    with subprocess.Popen(command, stdout=quiet, stderr=quiet, start_new_session=True, **options) as process:
        while not reached() and process.poll() is None and time.monotonic() - launched < limit:
            time.sleep(POLL_SECONDS)
        seconds = round(time.monotonic() - launched, 1) if reached() else math.inf
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    return seconds


def race_ours(env: str, score: float, seed: int, *flags: object) -> float:
    with tempfile.TemporaryDirectory() as run:

        def reached() -> bool:
            return any((line["episode_return"] or 0) >= score for line in read_metrics(Path(run)))

        command = axiomrl_run("--env", env, "--seed", seed, "--device", "cpu", "--run-dir", run, *flags)
        return seconds_until(reached, command, math.inf)


def race_peer(peer: str, env: str, score: float, seed: int, venvs: Path) -> float:
    with tempfile.TemporaryDirectory() as folder:
        mark = Path(folder) / "reached"
        command = peer_command(venvs, peer, f"score_{peer}", env, seed, score, mark)
        return seconds_until(mark.exists, command, MOST_SECONDS, cwd=folder, env=importing_environment())


def race(name: str, venvs: Path, rounds: int) -> None:
    """AxiomRL runs a seed for each round. The peers take minutes, so they run seed 1."""
    env, score = RACES[name]
    times = {"axiomrl": [race_ours(env, score, seed) for seed in range(1, rounds + 1)]}
    times |= {peer: [race_peer(peer, env, score, 1, venvs)] for peer in ("sf", "sb3")}
    finite = {trainer: [None if math.isinf(each) else each for each in own] for trainer, own in times.items()}
    record(f"to-score/{name}", {"env": env, "score": score, "seconds": finite})
