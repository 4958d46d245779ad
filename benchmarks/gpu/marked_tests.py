"""Runs the tests that are marked `gpu`."""

import sys

from benchmarks.common import ROOT
from benchmarks.gpu.jobs import Failed, Result, Shell
from benchmarks.gpu.machine import Machine

NAME = "pytest -m gpu"


def run_marked_tests(machine: Machine, shell: Shell) -> Result:
    """Passes only if some test did: without a GPU they are all skipped."""
    if missing := machine.own.lacks(("pytest", "hypothesis")):
        return Result("not installed", missing)
    # Only their files, since the others import extras that may be missing.
    files = [file for file in sorted(ROOT.glob("tests/**/test_*.py")) if "mark.gpu" in file.read_text()]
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
    counts = shell.run([sys.executable, "-m", "pytest", *options, *files]).strip().splitlines()[-1]
    if "passed" not in counts and not machine.is_rehearsal:
        raise Failed(counts)
    return Result("passed" if "passed" in counts else "not run", counts)
