"""Turns stop signals into a request to save and exit."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from axiomrl.runtime.processes.handlers import STOP_SIGNALS, handling
from axiomrl.runtime.serial import StuckError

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
                handlers.enter_context(handling([signal.SIGALRM], _break_out))
                handlers.callback(signal.alarm, 0)
                signal.alarm(STUCK_SECONDS)
            self.signal = self.signal or number

        with ExitStack() as handlers:
            if threading.current_thread() is threading.main_thread():
                handlers.enter_context(handling(STOP_SIGNALS, note))
            yield


def _break_out(*_: object) -> None:
    raise StuckError
