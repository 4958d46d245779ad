"""Runs the tests that are marked `gpu`."""

import sys

from benchmarks.common import ROOT
from benchmarks.gpu.jobs import Failed, Result, Shell
from benchmarks.gpu.machine import Machine

NAME = "pytest -m gpu"


def run_marked_tests(machine: Machine, shell: Shell) -> Result:
    """Passes only if some test did: with no device they are all skipped."""
    if missing := machine.own.lacks(("pytest", "hypothesis")):
        return Result("not installed", missing)
    # Only this folder, since the others import extras that may be missing, and have no quick test for a GPU.
    folder = ROOT / "tests" / "device"
    options = [
        "-m",
        "gpu and not thorough",
        "-q",
        "--tb=short",
        "--color=no",
        "-p",
        "no:cacheprovider",
        "--basetemp=scratch",
    ]
    counts = shell.run([sys.executable, "-m", "pytest", *options, folder]).strip().splitlines()[-1]
    counts = counts.partition(" in ")[0]  # without the time, which may be the simulated device's
    if "passed" not in counts and not machine.is_rehearsal:
        raise Failed(counts)
    return Result("passed" if "passed" in counts else "not run", counts)
