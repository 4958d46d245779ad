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
        """Starts or resumes a run."""

    def has_ended(self, run: SeedRun) -> bool:
        """Whether the run's process is gone. After a yes, the launcher may forget the run."""

    def cancel(self, run: SeedRun) -> None:
        """Stops a run for good."""

    def close(self) -> None:
        """Called as the sweep ends, perhaps before its runs do."""


def start_process(
    run: SeedRun, cpus: Sequence[int] = (), variables: dict[str, str] | None = None
) -> "subprocess.Popen[bytes]":
    """The run dies with this process, so that no second start finds its folder still in use."""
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
    """Gives the runs time to save, and then kills them."""
    for process in processes:
        process.send_signal(signal.SIGTERM)
    for process in processes:
        try:
            process.wait(SAVE_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


class LocalLauncher(Launcher):
    """Gives each run a share of the CPUs, to which it then sizes itself, and the GPUs in turn."""

    def __init__(self, spec: Spec, runs: int) -> None:
        cpus = linux.granted_cpus()
        self._cpus_per_run = spec.cpus_per_run or max(1, cpus // min(runs, spec.parallel or runs))
        if self._cpus_per_run > cpus:
            raise SettingsError(f"cpus_per_run is {self._cpus_per_run}, but only {cpus} CPUs are granted")
        self.capacity = min(cpus // self._cpus_per_run, spec.parallel or cpus)
        self._own_cpus = linux.own_cpus()  # under a quota none is ours, and no run is pinned
        named = spec.settings | spec.grid | spec.search
        picks_gpus = named.keys() & {"learners", "inference_devices"} or "cuda:" in str(named.get("device"))
        self._gpus = [] if picks_gpus else linux.visible_gpus()
        self._free = list(range(self.capacity))[::-1]
        self._running: dict[SeedRun, tuple[subprocess.Popen[bytes], int]] = {}

    def start(self, run: SeedRun) -> None:
        share = self._free.pop()
        variables = {linux.SWEEPS_SHARE: str(self._cpus_per_run)}
        if len(self._gpus) > 1:
            variables["CUDA_VISIBLE_DEVICES"] = self._gpus[share % len(self._gpus)]
        cpus = self._own_cpus[share * self._cpus_per_run :][: self._cpus_per_run]
        self._running[run] = start_process(run, cpus, variables), share

    def has_ended(self, run: SeedRun) -> bool:
        if ended := self._running[run][0].poll() is not None:
            self._free.append(self._running.pop(run)[1])
        return ended

    def cancel(self, run: SeedRun) -> None:
        stop_processes(self._running[run][0])
        self.has_ended(run)  # frees its share

    def close(self) -> None:
        stop_processes(*(process for process, _ in self._running.values()))
