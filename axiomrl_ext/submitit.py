"""Submits a sweep's runs to SLURM. A job that is preempted or out of time saves, and is requeued."""

import os
import subprocess
import time
from pathlib import Path
from typing import Any

import submitit
from submitit.helpers import DelayedSubmission

from axiomrl.errors import SettingsError
from axiomrl.experiment.sweeps.launcher import start_process, stop_processes
from axiomrl.experiment.sweeps.spec import Spec
from axiomrl.experiment.sweeps.trials import SeedRun

PARALLEL, TIMEOUT_MINUTES, MOST_REQUEUES = 16, 60, 100


class SeedJob:
    """What runs on the node."""

    def __init__(self, run: SeedRun) -> None:
        self._run = run
        self._process: subprocess.Popen[bytes] | None = None

    def __call__(self) -> None:
        self._process = start_process(self._run)
        while self._process.poll() is None:  # not wait(), whose lock the signal's handler would need
            time.sleep(0.2)

    def checkpoint(self) -> DelayedSubmission:
        """submitit calls this from its handler of the warning signal."""
        if self._process:
            stop_processes(self._process)
        return DelayedSubmission(SeedJob(self._run))


class SlurmLauncher:
    """Jobs outlive the sweep's process. A second start finds them by the ids in their trials' folders."""

    def __init__(self, spec: Spec) -> None:
        options = {"timeout_min": TIMEOUT_MINUTES, "cpus_per_task": spec.cpus_per_run or 1} | (
            spec.submitit or {}
        )
        self._cluster, self.capacity = str(options.pop("cluster", "slurm")), spec.parallel or PARALLEL
        self._logs = Path(spec.dir).expanduser().absolute() / "submitit"
        # SLURM signals every process of a job. A run saves on this one, but would die of submitit's own.
        os.environ["SUBMITIT_PREEMPT_SIGNAL"] = submitit.JobEnvironment.USR_SIG = "USR1"
        try:
            requeues = {f"{self._cluster}_max_num_timeout": MOST_REQUEUES}
            self._executor = submitit.AutoExecutor(self._logs, self._cluster, **requeues)
            self._executor.update_parameters(**options)
        except (NameError, ValueError, RuntimeError, AssertionError) as error:
            raise SettingsError(f"submitit: {error}") from None
        self._jobs: dict[SeedRun, Any] = {}

    def start(self, run: SeedRun) -> None:
        id_file = run.dir.with_suffix(".job")
        if id_file.exists():
            self._jobs[run] = self._found(id_file.read_text())
            if not self._jobs[run].done(force_check=True) or run.has_finished:
                return
        try:
            self._jobs[run] = self._executor.submit(SeedJob(run))
        except submitit.core.utils.FailedJobError as error:
            raise SettingsError(f"the job was refused: {error}") from None
        id_file.write_text(self._jobs[run].job_id)

    def has_ended(self, run: SeedRun) -> bool:
        return self._jobs[run].done()

    def cancel(self, run: SeedRun) -> None:
        self._jobs[run].cancel(check=False)

    def close(self) -> None:
        """SLURM's jobs go on. The local executor's cannot be found again, so they end."""
        for job in self._jobs.values() if self._cluster != "slurm" else ():
            job.cancel(check=False)

    def _found(self, job_id: str) -> Any:
        return (submitit.SlurmJob if self._cluster == "slurm" else submitit.LocalJob)(self._logs, job_id)
