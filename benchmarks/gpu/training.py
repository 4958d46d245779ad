"""Trains through the command line, as a user would, and fails a run that was not what was asked for."""

from collections.abc import Callable
from typing import Any

from axiomrl.cli.flags import as_flags
from axiomrl.config.files import read_mapping
from benchmarks.common import axiomrl_run, read_summary
from benchmarks.gpu.jobs import Failed, Shell
from benchmarks.gpu.machine import Machine

RUN = "run"  # in the job's scratch folder
ARMS = ("graphed", "eager")
FALLBACK_WARNING = "without CUDA graphs"


def arm_settings(arm: str, machine: Machine) -> dict[str, bool]:
    """Returns what selects one of ARMS. A CPU refuses --cuda-graphs, so there both are eager."""
    return {"cuda_graphs": arm == "graphed" and not machine.is_rehearsal}


def train(shell: Shell, machine: Machine, settings: dict[str, Any], until: Callable[[], bool] = bool) -> dict:
    """Returns the run's summary. Raises Failed if it restarted, lost its graphs or used another device."""
    flags = as_flags(settings | {"device": machine.device, "run_dir": RUN})
    printed = shell.run(axiomrl_run(*flags), until=until)
    summary = read_summary(shell.folder / RUN)
    device = read_mapping(shell.folder / RUN / "config.yaml")["device"]
    if not device.startswith(machine.device):
        raise Failed(f"it ran on {device}")
    if summary["restarts"] or not summary["gradient_steps"]:
        raise Failed(f"{summary['restarts']} restarts in {summary['gradient_steps']} gradient steps")
    if warning := next((line for line in printed.splitlines() if FALLBACK_WARNING in line), None):
        raise Failed(warning)
    return summary
