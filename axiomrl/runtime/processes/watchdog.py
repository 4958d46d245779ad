"""Finds hung envs, hung updates and a stalled pipeline, from the telemetry's counters alone."""

from contextlib import suppress
from time import monotonic

import numpy as np
import psutil

from axiomrl.envs.adapters.batch import NO_ENV
from axiomrl.shared.telemetry import BEATS, INSIDE, LAPS, PID, RUNNING_ENV, Telemetry

STALL_SECONDS = 10
LONGEST_TICK = 1.0  # a longer gap means that the runner was suspended too, as by Ctrl-Z
IDLE_CPU_SHARE = 0.02


class Calls:
    """How long each row of a stage has been inside one call. A hung GPU spins, so CPU use would not tell."""

    def __init__(self, rows: np.ndarray) -> None:
        self._rows, self._seen = rows, rows.copy()
        self.seconds, self.seconds_since_beat = np.zeros(len(rows)), np.zeros(len(rows))

    def tick(self, elapsed: float) -> None:
        """Looks at the rows again, that many seconds after the last time."""
        now = self._rows.copy()
        same = now == self._seen
        same_call = (now[:, INSIDE] == 1) & same[:, INSIDE] & same[:, LAPS]
        self.seconds = np.where(same_call, self.seconds + elapsed, 0)
        self.seconds_since_beat = np.where(same_call & same[:, BEATS], self.seconds_since_beat + elapsed, 0)
        self._seen = now


class Watchdog:
    """Is ticked by the runner. `children` are the ids of the processes, apart from the workers."""

    def __init__(self, telemetry: Telemetry, children: list[int]) -> None:
        self._telemetry, self.children = telemetry, children
        self._last_tick = monotonic()
        self._seen = np.zeros((len(telemetry["workers"]), 3), np.int64)
        self.seconds_in_env = np.zeros(len(self._seen))  # of each worker, in one call of one env
        self.calls = {stage: Calls(telemetry[stage]) for stage in ("learner", "inference")}
        self._laps, self._quiet_seconds, self._cpu_seconds = -1, 0.0, 0.0

    def tick(self) -> None:
        """Adds the time since the last call to whatever has not moved meanwhile."""
        now = monotonic()
        elapsed, self._last_tick = min(now - self._last_tick, LONGEST_TICK), now
        seen = self._telemetry["workers"][:, [RUNNING_ENV, LAPS, PID]]
        in_env = seen[:, 0] != NO_ENV
        self.seconds_in_env = np.where(in_env & (seen == self._seen).all(1), self.seconds_in_env + elapsed, 0)
        for calls in self.calls.values():
            calls.tick(elapsed)
        laps = self._telemetry.laps()
        self._quiet_seconds = 0 if laps != self._laps or in_env.any() else self._quiet_seconds + elapsed
        self._seen, self._laps = seen, laps

    def stalled(self) -> bool:
        """Whether, for a long time, no piece of work ended, no env ran, and nothing computed or saved."""
        if self._quiet_seconds < 1:
            self._cpu_seconds = -1
            return False
        used, on_disk, is_stopped = 0.0, False, False
        for pid in filter(None, [*self.children, *self._telemetry["workers"][:, PID].tolist()]):
            with suppress(psutil.NoSuchProcess):
                process = psutil.Process(pid)
                used += sum(process.cpu_times()[:2])
                on_disk |= process.status() == psutil.STATUS_DISK_SLEEP
                is_stopped |= process.status() == psutil.STATUS_STOPPED
        # A call that is merely slow is left to --update-timeout.
        in_call = not is_stopped and any(calls.seconds.any() for calls in self.calls.values())
        if (
            self._cpu_seconds < 0
            or on_disk
            or in_call
            or used - self._cpu_seconds > IDLE_CPU_SHARE * STALL_SECONDS
        ):
            self._cpu_seconds, self._quiet_seconds = used, 1
        return self._quiet_seconds > STALL_SECONDS
