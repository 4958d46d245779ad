"""Turns stop signals into a request to save and exit, and clears away whatever would hold that up."""

import select
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from axiomrl.runtime.processes.handlers import handling, silence
from axiomrl.runtime.serial import StuckError
from axiomrl.shared.stop_signals import STOP_SIGNALS, keeping_stop_handlers, reclaim_stop_signals

CALLBACK_SECONDS, SERIAL_SECONDS = 3, 5  # after a stop signal: that one callback, or a serial run, may take


class Interruption:
    """Calling it says whether a stop signal has come."""

    def __init__(self) -> None:
        self.signal: int | None = None
        self._seconds, self._has_broken_out = 0, False  # since that
        self._callback_since: int | None = None

    def __call__(self) -> bool:
        return self.signal is not None

    @contextmanager
    def listening(self, serial: bool, on_signal: Callable[[], object]) -> Iterator[None]:
        """Has no effect outside the main thread, where Python takes no signals."""

        def note(number: int, _: object) -> None:
            if self.signal is None:
                self.signal = number
                handlers.enter_context(handling([signal.SIGALRM], tick))
                handlers.callback(_silence_blocked_output)
                handlers.callback(signal.setitimer, signal.ITIMER_REAL, 0)
                signal.setitimer(signal.ITIMER_REAL, 1, 1)
                on_signal()

        def tick(*_: object) -> None:
            self._seconds += 1
            _silence_blocked_output()
            since = self._callback_since
            if since is not None and self._seconds - since >= CALLBACK_SECONDS:
                raise StuckError
            if since is None and serial and self._seconds >= SERIAL_SECONDS and not self._has_broken_out:
                self._has_broken_out = True
                raise StuckError  # no other process can end an env that hangs here

        with ExitStack() as handlers:
            if threading.current_thread() is threading.main_thread():
                handlers.enter_context(handling(STOP_SIGNALS, note))
                handlers.enter_context(keeping_stop_handlers())
            yield

    @contextmanager
    def in_callback(self) -> Iterator[None]:
        """Around the user's code, into which StuckError is raised if it holds a stop up."""
        self._callback_since = self._seconds
        try:
            yield
        finally:
            self._callback_since = None
            reclaim_stop_signals()  # it may have made an env


def _silence_blocked_output() -> None:
    """A pipe that nobody reads would block every further line, and the exit."""
    for stream in (sys.__stdout__, sys.__stderr__):
        with suppress(OSError, ValueError):
            if stream and not select.select([], [stream], [], 0)[1]:
                silence(stream)
