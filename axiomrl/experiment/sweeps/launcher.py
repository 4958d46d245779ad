"""Starts a sweep's runs: the interface, and processes on this machine."""

import os
import signal
import subprocess
from collections.abc import Sequence
from typing import Protocol

from axiomrl import linux
from axiomrl.errors import SettingsError
from axiomrl.experiment.sweeps.spec import Spec
from axiomrl.experiment.sweeps.trials import SeedRun

SAVE_SECONDS = 15


class Launcher(Protocol):
    """Starts and watches a sweep's runs, on this machine or on a cluster."""

    capacity: int  # runs at a time

    def start(self, run: SeedRun) -> None:
        """Starts or resumes it."""

    def has_ended(self, run: SeedRun) -> bool:
        """Once it has, the run is forgotten."""

    def cancel(self, run: SeedRun) -> None:
        """Stops it for good."""

    def close(self) -> None:
        """The sweep is ending, perhaps before its runs."""


def start_process(
    run: SeedRun, cpus: Sequence[int] = (), variables: dict[str, str] | None = None
) -> "subprocess.Popen[bytes]":
    """It ends with this process, so that no second start finds the folder still in use."""
    parent = os.getpid()

    def prepare() -> None:
        linux.die_with_parent(parent)
        if cpus:
            linux.pin_to(cpus)

    with run.log.open("ab") as log:
        return subprocess.Popen(
            run.command,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            preexec_fn=prepare,
            env=os.environ | (variables or {}),
        )


def stop_processes(*processes: "subprocess.Popen[bytes]") -> None:
    """Each saves first, if it can."""
    for process in processes:
        process.send_signal(signal.SIGTERM)
    for process in processes:
        try:
            process.wait(SAVE_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


class LocalLauncher:
    """Gives each run a share of the CPUs, to which it then sizes itself, and the GPUs in turn."""

    def __init__(self, spec: Spec, runs: int) -> None:
        cpus = linux.granted_cpus()
        each = spec.cpus_per_run or max(1, cpus // min(runs, spec.parallel or runs))
        if each > cpus:
            raise SettingsError(f"cpus_per_run is {each}, but only {cpus} CPUs are granted")
        self.capacity = min(cpus // each, spec.parallel or cpus)
        self._each = each
        self._own_cpus = linux.own_cpus()  # under a quota none is ours, and no run is pinned
        named = spec.settings | spec.grid | spec.search
        places_itself = named.keys() & {"learners", "inference_devices"} or "cuda:" in str(
            named.get("device")
        )
        self._gpus = [] if places_itself else linux.visible_gpus()
        self._free = list(range(self.capacity))[::-1]
        self._running: dict[SeedRun, tuple[subprocess.Popen[bytes], int]] = {}

    def start(self, run: SeedRun) -> None:
        """Starts or resumes it, on a free share of the CPUs and GPUs."""
        share, variables = self._free.pop(), {linux.SWEEPS_SHARE: str(self._each)}
        if len(self._gpus) > 1:
            variables["CUDA_VISIBLE_DEVICES"] = self._gpus[share % len(self._gpus)]
        cpus = self._own_cpus[share * self._each :][: self._each]
        self._running[run] = start_process(run, cpus, variables), share

    def has_ended(self, run: SeedRun) -> bool:
        """Whether its process is gone, in which case its share is free again."""
        if ended := self._running[run][0].poll() is not None:
            self._free.append(self._running.pop(run)[1])
        return ended

    def cancel(self, run: SeedRun) -> None:
        """Stops it, and frees its share."""
        stop_processes(self._running[run][0])
        self.has_ended(run)

    def close(self) -> None:
        """Stops all that still run."""
        stop_processes(*(process for process, _ in self._running.values()))
