"""Turns stop signals into a request to save and exit."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from axiomrl.engine.processes.spawn import STOP_SIGNALS
from axiomrl.engine.serial import StuckError

STUCK_SECONDS = 5


class Interruption:
    def __init__(self) -> None:
        self.signal: int | None = None

    def __call__(self) -> bool:
        return self.signal is not None

    @contextmanager
    def listening(self, serial: bool) -> Iterator[None]:
        """Has no effect outside the main thread, where Python takes no signals."""

        def note(number: int, _: object) -> None:
            if self.signal is None and serial:  # no other process can end an env that hangs here
                previous[signal.SIGALRM] = signal.signal(signal.SIGALRM, _break_out)
                signal.alarm(STUCK_SECONDS)
            self.signal = self.signal or number

        in_main_thread = threading.current_thread() is threading.main_thread()
        previous = {number: signal.signal(number, note) for number in STOP_SIGNALS if in_main_thread}
        try:
            yield
        finally:
            if signal.SIGALRM in previous:
                signal.alarm(0)
            for number, handler in previous.items():
                signal.signal(number, handler)


def _break_out(*_: object) -> None:
    raise StuckError
