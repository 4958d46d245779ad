"""Submits a sweep's runs to SLURM. A job that is preempted or out of time saves, and is requeued."""

import math
import os
import subprocess
import time
from contextlib import suppress
from typing import Any

import submitit
from submitit.helpers import DelayedSubmission, clean_env

from axiomrl.config.types import expanded
from axiomrl.errors import SettingsError
from axiomrl.experiment.sweeps.launcher import Launcher, start_process, stop_processes
from axiomrl.experiment.sweeps.spec import Spec
from axiomrl.experiment.sweeps.trials import SeedRun

PARALLEL = 16
TIMEOUT_MINUTES = 60
MOST_REQUEUES = 100
FAULT_STATES = ("FAILED", "TIMEOUT", "OUT_OF_MEMORY", "NODE_FAIL", "BOOT_FAIL", "DEADLINE")
ENDED_STATES = ("COMPLETED", "CANCELLED", *FAULT_STATES)
UNSURE_STATES = ("PREEMPTED", "UNKNOWN")
# SLURM signals every process of a job. A run saves on this one, but would die of submitit's own.
WARNING_SIGNAL = "USR1"
QUEUE_SECONDS = 10  # between two questions about one job


class SeedJob:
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


class SlurmLauncher(Launcher):
    """Jobs outlive the sweep's process. A second start finds them by the ids in their trials' folders."""

    def __init__(self, spec: Spec) -> None:
        options: dict[str, Any] = {"timeout_min": TIMEOUT_MINUTES, "cpus_per_task": spec.cpus_per_run or 1}
        options |= spec.submitit or {}
        self._cluster = str(options.pop("cluster", "slurm"))
        self.capacity = spec.parallel or PARALLEL
        self._logs = expanded(spec.dir).absolute() / "submitit"
        submitit.JobEnvironment.USR_SIG = WARNING_SIGNAL
        try:
            requeues = {f"{self._cluster}_max_num_timeout": MOST_REQUEUES}
            self._executor = submitit.AutoExecutor(self._logs, self._cluster, **requeues)
            if self._cluster == "slurm":  # from 22.05 to 23.11, srun does not inherit that of its job
                cpus = options.get("slurm_cpus_per_task", options["cpus_per_task"])
                options["slurm_srun_args"] = [f"--cpus-per-task={cpus}", *options.get("slurm_srun_args", ())]
            self._executor.update_parameters(**options)
        except (NameError, ValueError, RuntimeError, AssertionError) as error:
            raise SettingsError(f"submitit: {error}") from None
        self._jobs: dict[SeedRun, Any] = {}
        self._answers: dict[str, tuple[float, bool | None]] = {}  # squeue's latest for each job, and when

    def start(self, run: SeedRun) -> None:
        """Submits a job, unless a job from an earlier start of the sweep still has the run."""
        id_file = run.dir.with_suffix(".job")
        if id_file.exists():
            kind = submitit.SlurmJob if self._cluster == "slurm" else submitit.LocalJob
            self._jobs[run] = kind(self._logs, id_file.read_text())
            if not self._is_over(self._jobs[run], force=True) or run.has_finished:
                return
        try:
            with clean_env():  # or a sweep that is itself a job would lend its own SLURM variables
                os.environ["SUBMITIT_PREEMPT_SIGNAL"] = WARNING_SIGNAL
                self._jobs[run] = self._executor.submit(SeedJob(run))
        except submitit.core.utils.FailedJobError as error:
            raise SettingsError(f"the job was refused: {error}") from None
        id_file.write_text(self._jobs[run].job_id)

    def has_ended(self, run: SeedRun) -> bool:
        return self._is_over(self._jobs[run])

    def cancel(self, run: SeedRun) -> None:
        self._jobs[run].cancel(check=False)

    def close(self) -> None:
        """SLURM's jobs go on. The local executor's cannot be found again, so they end."""
        for job in self._jobs.values() if self._cluster != "slurm" else ():
            job.cancel(check=False)

    def _is_over(self, job: Any, force: bool = False) -> bool:
        """submitit takes a suspended job for done, and never a preempted one that was not requeued."""
        if self._cluster != "slurm":
            return job.done(force_check=force)
        state = job.watcher.get_state(job.job_id, "force" if force else "standard").upper().partition(" ")[0]
        if state in ENDED_STATES or job.paths.result_pickle.exists():
            return self._has_left_queue(job, force) is not False
        return state in UNSURE_STATES and bool(self._has_left_queue(job, force))

    def _has_left_queue(self, job: Any, force: bool) -> bool | None:
        """None if squeue cannot say. A job that SLURM has requeued is still in it."""
        asked_at, answer = self._answers.get(job.job_id, (-math.inf, None))
        if force or time.monotonic() - asked_at > QUEUE_SECONDS:
            answer = None
            with suppress(OSError, subprocess.TimeoutExpired):
                command = ["squeue", "--noheader", "--format=%T", f"--jobs={job.job_id}"]
                listed = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
                if not listed.returncode or "Invalid job id" in listed.stderr:
                    answer = listed.stdout.strip() in ("", "PREEMPTED", *ENDED_STATES)
            self._answers[job.job_id] = time.monotonic(), answer
        return answer
