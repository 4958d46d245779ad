"""This code's speed beside another commit's, in alternating runs. Run it with nothing else running.

python -m benchmarks.speed.against COMMIT
"""

import subprocess
import sys
from contextlib import chdir
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import tyro

from benchmarks.common import ROOT
from benchmarks.report.tables import Ratio
from benchmarks.speed import replay
from benchmarks.speed.timing import Timer, Timing, rates_in_turn, time_ours
from benchmarks.speed.workloads import WORKLOADS, settings_for

SETTINGS = {name: settings_for(work) for name, work in WORKLOADS.items()} | replay.CONTESTS


def time_checkout(checkout: Path, settings: dict[str, Any]) -> Timing:
    with chdir(checkout):  # Python finds the package here first
        return time_ours(settings)


def main(commit: str, /, workload: tuple[str, ...] = tuple(SETTINGS), rounds: int = 5) -> None:
    """Args:
    commit: The commit to compare with.
    workload: Which workloads to time.
    rounds: Runs of each commit.
    """
    with TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
        subprocess.run(["tar", "x"], input=archive, cwd=folder, check=True)
        Path(folder, "configs").rename(Path(folder, "axiomrl_configs"))
        subprocess.run([sys.executable, "-m", "compileall", "-q", folder, ROOT / "axiomrl"], check=True)
        for name in workload:
            timers: dict[str, Timer] = {
                "now": partial(time_checkout, ROOT, SETTINGS[name]),
                "before": partial(time_checkout, Path(folder), SETTINGS[name]),
            }
            rates = rates_in_turn(timers, rounds)
            print(f"{name}, over {commit}: {Ratio(rates['now'], rates['before']).with_range()} {rates}")


if __name__ == "__main__":
    tyro.cli(main)
