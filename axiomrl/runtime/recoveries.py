"""Decides whether a run goes on after a fault."""

import logging
import math
from collections import deque
from time import monotonic

from axiomrl.shared.messages import Fault

log = logging.getLogger(__name__)

WINDOW_SECONDS, WAVE_SECONDS = 600, 60


class Recoveries:
    """Allows `limit` in ten minutes. Only progress lets one lapse, or a slow fault could repeat for ever."""

    def __init__(self, limit: int) -> None:
        self._limit, self.count = limit, 0
        self._recent: deque[float] = deque()
        self._progress_at = 0.0
        self._waves: dict[str, tuple[float, set[str]]] = {}  # by kind: when it began, and whom it has hit

    def note_progress(self) -> None:
        """The run has got further, in a way that a fault would not undo."""
        self._progress_at = monotonic()

    def admit(self, fault: Fault) -> Fault | None:
        """Counts a recovery. Returns the fault that ends the run, if there is to be none."""
        if not fault.remedy:
            return fault
        now = monotonic()
        if self._is_in_wave(fault, now):
            self.count += 1
            return None
        while self._recent and self._recent[0] < min(now - WINDOW_SECONDS, self._progress_at):
            self._recent.popleft()
        if len(self._recent) >= self._limit:
            limit = f"more than {self._limit} recoveries in ten minutes, or with no progress (--max-restarts)"
            return Fault(f"{fault.cause}\nThat would be {limit}.", trace=fault.trace)
        self._recent.append(now)
        self.count += 1
        log.warning("%s. %s", fault.cause.rstrip("."), fault.remedy)
        log.debug("%s", fault.trace)
        return None

    def _is_in_wave(self, fault: Fault, now: float) -> bool:
        """Envs that each raise the same exception once, as when their server restarts, use one recovery."""
        began, hit = self._waves.get(fault.kind, (-math.inf, set()))
        if fault.who and fault.who not in hit and now - began < WAVE_SECONDS:
            hit.add(fault.who)
            return True
        self._waves[fault.kind] = now, {fault.who}
        return False
