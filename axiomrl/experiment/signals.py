"""Turns stop signals into a request to save and exit, and puts time limits on code that may hang."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from axiomrl.engine.processes.spawn import STOP_SIGNALS

STUCK_SECONDS = 5


class StuckError(BaseException):
    """Raised inside an env that holds up a serial run's stop. Not an Exception, so none swallows it."""


class Interruption:
    def __init__(self) -> None:
        self.signal: int | None = None

    def __call__(self) -> bool:
        return self.signal is not None

    @contextmanager
    def listening(self, envs_run_here: bool) -> Iterator[None]:
        def note(number: int, _: object) -> None:
            if self.signal is None and envs_run_here:
                signal.alarm(STUCK_SECONDS)
            self.signal = self.signal or number

        with _handling(STOP_SIGNALS, note), _raising_on_alarm(StuckError()):
            yield


@contextmanager
def time_limit(seconds: float, error: BaseException) -> Iterator[None]:
    """Raises `error` from wherever the block has got to. Without effect outside the main thread."""
    with _raising_on_alarm(error) as armed:
        if armed:
            signal.setitimer(signal.ITIMER_REAL, seconds)
        yield


@contextmanager
def _raising_on_alarm(error: BaseException) -> Iterator[bool]:
    def ring(*_: object) -> None:
        raise error

    with _handling([signal.SIGALRM], ring) as installed:
        try:
            yield installed
        finally:
            if installed:
                signal.alarm(0)


@contextmanager
def _handling(numbers: Iterable[int], handler: Callable[[int, Any], None]) -> Iterator[bool]:
    in_main_thread = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, handler) for number in numbers} if in_main_thread else {}
    try:
        yield in_main_thread
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)
