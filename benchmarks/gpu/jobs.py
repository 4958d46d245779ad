"""Runs jobs, several at a time or alone, and holds each to its own time limit and to a deadline."""

import json
import os
import re
import shlex
import signal
import subprocess
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import psutil

from benchmarks.common import python_path

POLL_SECONDS = 0.1
LOG_LINES_SHOWN = 25
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


@dataclass(frozen=True)
class Result:
    """How a job ended, and what it measured."""

    status: Literal["passed", "failed", "not run", "not installed"] = "not run"
    note: str = ""
    steps_per_second: float | None = None
    episode_return: float | None = None
    seconds: float = 0
    log_tail: str = ""

    def __str__(self) -> str:
        return f"{self.status}: {self.note}" if self.note else self.status


class Failed(Exception):
    """A job found something wrong."""


class Cut(Exception):
    """A job had to stop through no fault of its own."""


class Shell:
    """Runs one job's commands in its scratch folder, and keeps what they print in its log."""

    def __init__(self, folder: Path, log: Path, check_time: Callable[[], None]) -> None:
        self.folder, self._log, self._check_time = folder, log, check_time
        log.write_text("")

    def run(
        self,
        command: Iterable[object],
        environment: Mapping[str, str] | None = None,
        until: Callable[[], bool] = bool,
    ) -> str:
        """Returns what the command printed. Once `until` holds, it is asked to stop with SIGTERM."""
        self._check_time()
        words = [*map(str, command)]
        places = {"PYTHONPATH": python_path(), "MINARI_DATASETS_PATH": str(self.folder / "datasets")}
        with self._log.open("a") as log:
            print("$", shlex.join(words), file=log, flush=True)
            start = log.tell()
            process = subprocess.Popen(
                words, cwd=self.folder, env=os.environ | places | dict(environment or {}),
                stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True,
            )  # fmt: skip
        good_codes = {0}
        try:
            while process.poll() is None:
                self._check_time()
                if good_codes == {0} and until():
                    process.terminate()
                    good_codes.add(128 + signal.SIGTERM)
                time.sleep(POLL_SECONDS)
        finally:
            _end_with_descendants(process)
        printed = self._log.read_bytes()[start:].decode(errors="replace")
        if process.returncode not in good_codes:
            raise Failed(f"exit code {process.returncode}: {_last_error(printed)}")
        return printed

    def ask(self, command: Iterable[object], environment: Mapping[str, str] | None = None) -> dict[str, Any]:
        """Returns the last JSON object that the command printed on a line of its own."""
        return json.loads(re.findall(r'(?m)^\{".*\}$', self.run(command, environment))[-1])


@dataclass(frozen=True)
class Job:
    """One result's worth of work. Beyond `limit` seconds it counts as hung, and fails."""

    name: str
    work: Callable[[Shell], Result]
    limit: float


class Scheduler:
    """Runs jobs until a deadline, or until `stop` is set."""

    def __init__(self, logs: Path) -> None:
        self._logs, self.stop = logs, threading.Event()

    def run(
        self, jobs: Iterable[Job], at_once: int, deadline: float, record: Callable[[str, Result], None]
    ) -> None:
        """Starts them in order, and records each as it ends. `deadline` is on the monotonic clock."""
        with ThreadPoolExecutor(at_once) as pool:
            names = {pool.submit(self._attempt, job, deadline): job.name for job in jobs}
            for done in as_completed(names):
                record(names[done], done.result())

    def _attempt(self, job: Job, deadline: float) -> Result:
        began, log = time.monotonic(), self._logs / (re.sub(r"\W+", "-", job.name) + ".log")

        def check_time() -> None:
            if self.stop.is_set():
                raise Cut("interrupted")
            if time.monotonic() > deadline:
                raise Cut("out of time")
            if time.monotonic() > began + job.limit:
                raise Failed(f"still running after {job.limit:.0f} s")

        with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            try:
                result = job.work(Shell(Path(folder), log, check_time))
            except Cut as reason:
                result = Result("not run", str(reason))
            except Failed as reason:
                result = Result("failed", str(reason), log_tail=_tail(log.read_text(errors="replace")))
            except Exception as error:  # such as a file that a run did not write; the other jobs go on
                result = Result("failed", repr(error), log_tail=_tail(traceback.format_exc()))
        return replace(result, seconds=time.monotonic() - began)


def _end_with_descendants(process: subprocess.Popen) -> None:
    """Anything left running would slow the next timing."""
    descendants = psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    for each in descendants:  # some have a group of their own
        with suppress(psutil.NoSuchProcess):
            each.kill()
    process.wait()


def _last_error(printed: str) -> str:
    lines = printed.strip().splitlines() or ["it printed nothing"]
    return next((line for line in reversed(lines) if re.match(r"error: |[\w.]+Error\b", line)), lines[-1])


def _tail(text: str) -> str:
    return "\n".join(text.splitlines()[-LOG_LINES_SHOWN:])
