"""Finds hung envs, hung updates and a stalled pipeline, from the telemetry's counters alone."""

import math
import os
import signal
from collections.abc import Iterable
from contextlib import suppress
from time import monotonic, sleep

import numpy as np
import psutil

from axiomrl.envs.adapters.batch import NO_ENV, STARTING, WAITING
from axiomrl.runtime.processes.child import TRACEBACK_SIGNAL
from axiomrl.sampling.pipeline import Pipeline
from axiomrl.shared.telemetry import BEATS, INSIDE, LAPS, PID, READY, RUNNING_ENV

STALL_SECONDS = 10
USUAL_UPDATE_TIMEOUT = 900  # with no gradient step; a first one may wait minutes for a compiler
LONGEST_TICK = 1.0  # a longer gap means that the runner was suspended too, as by Ctrl-Z
TRACEBACK_SECONDS = 0.1
IDLE_CPU_SHARE = 0.02
CALLS = {"learner": "an update", "inference": "an inference call"}


class Stopwatch:
    """Times how long those columns of each row have stood still, with the first of them not at `idle`."""

    def __init__(self, rows: np.ndarray, columns: list[int], idle: int) -> None:
        self._rows, self._columns, self._idle = rows, columns, idle
        self._seen = rows[:, columns]
        self._seconds = np.zeros(len(rows))

    @classmethod
    def of_calls(cls, rows: np.ndarray, is_limit_given: bool) -> "Stopwatch":
        """A limit that the user gave is for a whole call. Otherwise each gradient step starts it anew."""
        return cls(rows, [INSIDE, LAPS] if is_limit_given else [INSIDE, LAPS, BEATS], idle=0)

    def tick(self, elapsed: float) -> np.ndarray:
        """Looks at the rows again, that many seconds after the last time. Returns the seconds of each."""
        now = self._rows[:, self._columns]
        is_stuck = (now[:, 0] != self._idle) & (now == self._seen).all(axis=1)
        self._seconds = np.where(is_stuck, self._seconds + elapsed, 0)
        self._seen = now
        return self._seconds


class Watchdog:
    """Has a process that hangs print where it is, and end. `hung` says which limit each such worker broke."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self._config, self._telemetry = pipeline, pipeline.config, pipeline.telemetry
        self.hung: dict[int, str] = {}
        self._envs = Stopwatch(self._telemetry["workers"], [RUNNING_ENV, LAPS, PID], idle=NO_ENV)
        is_limit_given = bool(self._config.update_timeout)
        self._calls = {stage: Stopwatch.of_calls(self._telemetry[stage], is_limit_given) for stage in CALLS}
        self._last_tick = monotonic()
        self._laps = -1
        self._quiet_seconds = self._cpu_seconds = 0.0

    def check(self, children: list[int]) -> str | None:
        """Returns why the pipeline must be rebuilt, if it must. `children` are the ids of its processes."""
        now = monotonic()
        elapsed = min(now - self._last_tick, LONGEST_TICK)
        self._last_tick = now
        self._end_hung_envs(elapsed)
        return self._hung_call(elapsed) or self._stall(elapsed, children)

    def _end_hung_envs(self, elapsed: float) -> None:
        limits = {STARTING: ("--start-timeout", self._config.start_timeout), WAITING: ("", math.inf)}
        seconds = self._envs.tick(elapsed)
        for index in seconds.nonzero()[0].tolist():
            running, pid = self._telemetry["workers"][index, [RUNNING_ENV, PID]].tolist()
            flag, limit = limits.get(running, ("--step-timeout", self._config.step_timeout))
            if pid and seconds[index] > limit:
                _signal([pid], signal.SIGKILL if index in self.hung else TRACEBACK_SIGNAL)
                self.hung[index] = f"hung for over {limit:g} s ({flag})"

    def _hung_call(self, elapsed: float) -> str | None:
        """Goes by time alone: a hung GPU spins, so CPU use would not tell."""
        limit = self._config.update_timeout or USUAL_UPDATE_TIMEOUT
        for stage, stopwatch in self._calls.items():
            if (overdue := stopwatch.tick(elapsed) > limit).any():
                _signal(self._telemetry[stage][overdue, PID].tolist(), TRACEBACK_SIGNAL)
                sleep(TRACEBACK_SECONDS)
                return f"{CALLS[stage]} hung for over {limit:g} s (--update-timeout)"
        return None

    def _stall(self, elapsed: float, children: list[int]) -> str | None:
        """A stall is a long time in which no piece of work ends, no env runs, and no process is busy."""
        workers = self._telemetry["workers"]
        laps, self._laps = self._laps, self._telemetry.laps()
        is_connecting = self._pipeline.gateway and not workers[0, READY]  # which has its own limit
        is_moving = laps != self._laps or is_connecting or (workers[:, RUNNING_ENV] != NO_ENV).any()
        self._quiet_seconds = 0 if is_moving else self._quiet_seconds + elapsed
        if self._quiet_seconds < 1:
            self._cpu_seconds = -math.inf
            return None
        used, statuses = _usage([*children, *workers[:, PID].tolist()])
        # A call that is merely slow is left to --update-timeout.
        is_in_call = any(self._telemetry[stage][:, INSIDE].any() for stage in CALLS)
        if (
            used - self._cpu_seconds > IDLE_CPU_SHARE * STALL_SECONDS
            or psutil.STATUS_DISK_SLEEP in statuses
            or (is_in_call and psutil.STATUS_STOPPED not in statuses)
        ):
            self._cpu_seconds = used
            self._quiet_seconds = 1
        if self._quiet_seconds > STALL_SECONDS:
            return f"nothing has moved for {STALL_SECONDS} s: a queue is wedged, or a process is stopped"
        return None


def _usage(pids: Iterable[int]) -> tuple[float, set[str]]:
    """The CPU seconds that those processes have used, and the states that their threads are in."""
    seconds = 0.0
    statuses: set[str] = set()
    for pid in filter(None, pids):
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(pid)
            seconds += sum(process.cpu_times()[:2])
            statuses |= {psutil.Process(thread.id).status() for thread in process.threads()}
    return seconds, statuses


def _signal(pids: Iterable[int], number: int) -> None:
    for pid in filter(None, pids):
        with suppress(ProcessLookupError):
            os.kill(pid, number)
