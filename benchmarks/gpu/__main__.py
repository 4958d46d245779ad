"""Trains every algorithm and feature on the GPU, times the workloads beside the peers, and writes a report.

It installs and downloads nothing. docs/gpu.md is its manual.
"""

import argparse
import os
import re
import signal
import sys
from pathlib import Path
from time import monotonic

from axiomrl import linux
from benchmarks.common import ROOT, VENVS
from benchmarks.gpu.jobs import NO_GPU, Result, Scheduler
from benchmarks.gpu.machine import Machine, find_peers, inventory_of
from benchmarks.gpu.plan import plan
from benchmarks.gpu.report import Report
from benchmarks.gpu.timing import Timer

MINUTES = {"cuda": 9.5, "cpu": 45}


def parse_options() -> argparse.Namespace:
    """Returns the command line's options, or exits with what is wrong with them."""
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    add = parser.add_argument
    add("--device", choices=MINUTES, default="cuda", help="cpu rehearses everything without a GPU")
    add("--shrink", type=int, default=1, metavar="N", help="divide the workloads' envs by this")
    add("--output", type=Path, default=ROOT / "runs/gpu/report.md", help="the report; logs go beside it")
    add("--peers", type=Path, default=VENVS, metavar="FOLDER", help="where the peers' venvs are")
    add("--minutes", type=float, help="the deadline: by default 9.5, or 45 with no real GPU")
    add("--timed-seconds", type=float, default=4, help="how long each timing lasts after its warm-up")
    add("--only", type=_pattern, default="", metavar="REGEX", help="run only the jobs whose names match")
    options = parser.parse_args()
    if any(
        value is not None and not value > 0
        for value in (options.shrink, options.minutes, options.timed_seconds)
    ):
        parser.error("--shrink, --minutes and --timed-seconds must be above 0")
    if options.output.is_dir():
        parser.error(f"--output names the report's file, but {options.output} is a folder")
    return options


def main() -> int:
    """Returns 1 if AxiomRL failed in any job, and 2 if nothing could start."""
    began, options = monotonic(), parse_options()
    if options.device == "cpu":
        os.environ.update(NO_GPU)
    own = inventory_of(sys.executable)
    if options.device == "cuda" and not own.gpus:
        return _refuse(
            f"torch {own.torch} sees no GPU in {sys.executable}.\n"
            'To rehearse on the CPU: make gpu ARGS="--device cpu --shrink 64"'
        )
    machine = Machine(options.device, linux.granted_cpus(), own, find_peers(options.peers.absolute(), own))
    timer = Timer(machine, options.shrink, options.timed_seconds)
    parts = plan(timer, 60 * (options.minutes or MINUTES["cpu" if own.is_simulated else options.device]))
    names = [job.name for part in parts for job in part.jobs]
    if not (chosen := set(filter(options.only.search, names))):
        return _refuse(f"--only matches no job. They are: {', '.join(names)}.")

    (logs := options.output.with_name(f"{options.output.stem}-logs")).mkdir(parents=True, exist_ok=True)
    waiting = {name: Result("not run", "" if name in chosen else "left out") for name in names}
    report, scheduler = Report(options.output, timer, waiting, began), Scheduler(logs)
    report.write()
    for stop_signal in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop_signal, lambda *_: scheduler.stop.set())
    for part in parts:
        jobs = [job for job in part.jobs if job.name in chosen]
        scheduler.run(jobs, part.at_once, began + part.ends_by, report.record)
    print(f"{report.counts}. The report is {options.output}.")
    return 1 if report.failures else 128 + signal.SIGINT if scheduler.stop.is_set() else 0


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"not a regular expression: {error}") from None


def _refuse(message: str) -> int:
    print(f"error: {message}", file=sys.stderr)
    return 2


if __name__ == "__main__":
    sys.exit(main())
