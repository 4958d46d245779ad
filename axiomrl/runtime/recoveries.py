"""Decides whether a run goes on after a fault."""

import logging
from collections import deque
from time import monotonic

from axiomrl.shared.messages import Fault

log = logging.getLogger(__name__)

WINDOW_SECONDS = 600


class Recoveries:
    """Allows `limit` in ten minutes. Only progress lets one lapse, or a slow fault could repeat for ever."""

    def __init__(self, limit: int) -> None:
        self._limit, self.count = limit, 0
        self._recent: deque[float] = deque()
        self._progress_at = 0.0

    def note_progress(self) -> None:
        """The run has got further, in a way that a fault would not undo."""
        self._progress_at = monotonic()

    def admit(self, fault: Fault) -> Fault | None:
        """Counts a recovery. Returns the fault that ends the run, if there is to be none."""
        if not fault.remedy:
            return fault
        now = monotonic()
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
