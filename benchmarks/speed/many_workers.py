"""What 32 workers cost on a small machine: the time to start, and the speed beside the automatic number."""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

from axiomrl.cli.flags import as_flags
from benchmarks.common import axiomrl_run, record
from benchmarks.speed.timing import Timer, hold_contest, time_ours
from benchmarks.speed.workloads import WORKLOADS, settings_for

MANY = {"num_workers": 32}


def measure_start(rounds: int) -> None:
    """The seconds until the first update, from the command line and from Python in turn."""
    settings = settings_for(WORKLOADS["cartpole"]) | MANY
    times: dict[str, list[float]] = {"axiomrl-run": [], "train": []}
    for _ in range(rounds):
        for launch, seconds in times.items():
            seconds.append(_time_first_update(settings, from_python=launch == "train"))
    record("speed/start", times)


def measure_headline(rounds: int) -> None:
    """The README's command for a server, beside the same run with the automatic number of workers."""
    usual = {"algo": "appo", "device": "cpu"}
    timers: dict[str, Timer] = {
        "32 workers": partial(time_ours, usual | MANY),
        "automatic": partial(time_ours, usual),
    }
    hold_contest("headline", timers, ["automatic"], rounds)


def _time_first_update(settings: dict[str, Any], from_python: bool) -> float:
    """From the launch until the report of a run that makes just one update."""
    with tempfile.TemporaryDirectory() as run:
        settings = settings | {"run_dir": run, "total_steps": 1}
        script = [sys.executable, "-c", f"import axiomrl; axiomrl.train(**{settings!r})"]
        command = script if from_python else axiomrl_run(*as_flags(settings))
        launched = time.time()
        subprocess.run(command, check=True, capture_output=True)
        return round((Path(run) / "metrics.jsonl").stat().st_mtime - launched, 1)
