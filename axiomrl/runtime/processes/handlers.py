"""Signal handlers that a fork does not inherit, so that an env's own child still obeys terminate()."""

import os
import signal
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)

_replaced: dict[int, Any] = {}  # the handlers that were there before ours


@contextmanager
def handling(numbers: Iterable[int], handler: Callable[[int, Any], None]) -> Iterator[None]:
    previous = {number: signal.signal(number, handler) for number in numbers}
    _replaced.update(previous)
    try:
        yield
    finally:
        for number in previous:
            signal.signal(number, _replaced.pop(number))


@contextmanager
def leaving_stops_to_the_runner() -> Iterator[None]:
    """A scheduler signals every process of a job. An empty handler, unlike SIG_IGN, ends at an exec."""
    with handling(STOP_SIGNALS, lambda *_: None):
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        yield


def _hold() -> None:
    """Python would drop a signal that reached the child before its handlers were put back."""
    signal.pthread_sigmask(signal.SIG_BLOCK, _replaced)


def _release() -> None:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _replaced)


def _put_back() -> None:
    for number, handler in _replaced.items():
        signal.signal(number, handler)
    _release()
    _replaced.clear()


os.register_at_fork(before=_hold, after_in_parent=_release, after_in_child=_put_back)
