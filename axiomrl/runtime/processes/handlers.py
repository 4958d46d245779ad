"""Signal handlers that a fork does not inherit, so that an env's own child still obeys terminate()."""

import os
import signal
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from axiomrl.shared.stop_signals import STOP_SIGNALS, set_handler

_replaced: dict[int, Any] = {}  # the handlers that were there before ours


@contextmanager
def handling(numbers: Iterable[int], handler: Callable[[int, Any], None]) -> Iterator[None]:
    """Has that handler take those signals for the length of a block."""
    previous = {number: set_handler(number, handler) for number in numbers}
    outermost = previous.keys() - _replaced.keys()
    _replaced.update({number: previous[number] for number in outermost})
    try:
        yield
    finally:
        for number, earlier in previous.items():
            set_handler(number, earlier)
        for number in outermost:
            _replaced.pop(number, None)


@contextmanager
def leaving_stops_to_the_runner() -> Iterator[None]:
    """A scheduler signals every process of a job. An empty handler, unlike SIG_IGN, ends at an exec."""
    with handling(STOP_SIGNALS, lambda *_: None):
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        yield


def silence(stream: TextIO) -> None:
    """Sends all further output to nowhere. A write that is blocked goes there too, once a signal wakes it."""
    with Path(os.devnull).open("w") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


def _hold() -> None:
    """Python would drop a signal that reached the child before its handlers were put back."""
    signal.pthread_sigmask(signal.SIG_BLOCK, _replaced)


def _release() -> None:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _replaced)


def _put_back() -> None:
    for number, handler in _replaced.items():
        set_handler(number, handler)
    _release()
    _replaced.clear()


os.register_at_fork(before=_hold, after_in_parent=_release, after_in_child=_put_back)
