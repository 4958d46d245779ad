"""Times one run of AxiomRL or of a peer, and alternates such runs."""

import json
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import Any

import psutil

from axiomrl.cli.flags import as_flags
from benchmarks.common import axiomrl_run, importing_environment, read_metrics, record
from benchmarks.speed.usage import memory_bytes
from benchmarks.workload import steady_rate

SECONDS = 7
OUTCLASSED = 0.6  # of the fastest rival's speed
MEMORY_SAMPLE_SECONDS = 2  # reading a process's memory map holds that process up

Timing = dict[str, float]  # steps_per_second, and whatever else was measured
Timer = Callable[[], Timing]


def time_ours(settings: dict[str, Any], seconds: float = SECONDS, weigh: bool = False) -> Timing:
    """Trains in a new process and a new folder, so that no run profits from an earlier one."""
    with tempfile.TemporaryDirectory() as run:
        flags = as_flags(settings | {"run_dir": run, "total_steps": 10**12, "max_seconds": seconds})
        _, memory = _run(axiomrl_run(*flags), weigh)
        lines = read_metrics(Path(run))[:-1]  # the last spans the stop
    return memory | {
        "steps_per_second": round(steady_rate([(line["seconds"], line["steps"]) for line in lines])),
        "episode_return": round(lines[-1]["episode_return"] or 0, 1),
    }


def time_peer(command: list[str], weigh: bool = False) -> Timing:
    with tempfile.TemporaryDirectory() as scratch:  # the peers leave files where they run
        printed, memory = _run(command, weigh, cwd=scratch, env=importing_environment())
    return memory | json.loads(printed.splitlines()[-1])


def rates_in_turn(timers: dict[str, Timer], rounds: int) -> dict[str, list[float]]:
    """Each timer's steps a second, by round. The order reverses each round, which cancels a steady drift."""
    rates: dict[str, list[float]] = {name: [] for name in timers}
    for number in range(rounds):
        for name in list(timers)[:: (-1) ** number]:
            rates[name].append(timers[name]()["steps_per_second"])
    return rates


def hold_contest(name: str, timers: dict[str, Timer], rivals: list[str], rounds: int) -> None:
    """Calls the timers in turn. Records their runs, and the ratio of the first one to the fastest rival.

    A rival that the first round shows to be far behind another takes no part in the later rounds.
    """
    runs: dict[str, list[Timing]] = {trainer: [] for trainer in timers}
    for _ in range(rounds):
        for trainer, timer in timers.items():
            runs[trainer].append(timer())
            print(name, trainer, runs[trainer][-1], flush=True)
        first = {rival: runs[rival][0]["steps_per_second"] for rival in rivals}
        behind = {rival for rival in rivals if first[rival] < OUTCLASSED * max(first.values())}
        timers = {trainer: timer for trainer, timer in timers.items() if trainer not in behind}
    rates = {trainer: median(run["steps_per_second"] for run in done) for trainer, done in runs.items()}
    ratio = next(iter(rates.values())) / max(rates[rival] for rival in rivals)
    record(f"speed/{name}", {"ratio": round(ratio, 2), "rivals": rivals, "runs": runs})


def _run(command: list[str], weigh: bool, **options: Any) -> tuple[str, dict[str, float]]:
    """What the command printed and, with `weigh`, the most memory that its processes held together."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        process = psutil.Popen(command, stdout=output, stderr=errors, **options)
        most = 0
        while process.poll() is None:
            if weigh:
                with suppress(psutil.Error):
                    most = max(most, memory_bytes(process))
            with suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=MEMORY_SAMPLE_SECONDS)
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            raise RuntimeError(f"{command} ended with exit code {process.returncode}:\n{errors.read()}")
        return output.read(), {"memory_gb": round(most / 1e9, 3)} if weigh else {}
