"""Keeps the handlers of stop signals from an env that would replace them, as Isaac Lab and SDL do.

Such a handler usually ends the process at once, with weights that are not saved yet.
"""

import _signal  # type: ignore[import-not-found]
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_HANGUP = () if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else (signal.SIGHUP,)  # not under nohup
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGXCPU, *_HANGUP)

# What `signal.signal` calls, also where a module has imported that function by name.
_set_handler = _signal.signal
_kept: dict[int, Any] = {}


@contextmanager
def keeping_stop_handlers() -> Iterator[None]:
    """For the length of a block in the main thread, `signal.signal` leaves their handlers as they are.

    Compiled code does not go through that function. `reclaim_stop_signals` undoes what it has done.
    """
    if _kept or threading.current_thread() is not threading.main_thread():
        yield
        return
    handlers = {number: _signal.getsignal(number) for number in STOP_SIGNALS}
    # None stands for the handler of a program that embeds Python, which could not be set again.
    _kept.update({number: handler for number, handler in handlers.items() if handler is not None})
    _signal.signal = _set_unless_kept
    try:
        yield
    finally:
        reclaim_stop_signals()
        _let_go()


def set_handler(number: int, handler: Any) -> Any:
    """As `signal.signal`, for a handler of our own, which may take a kept one's place."""
    if number in _kept:
        _kept[number] = handler
    return _set_handler(number, handler)


def reclaim_stop_signals() -> None:
    """Installs the kept handlers again, if there are any, and unblocks their signals."""
    if _kept and threading.current_thread() is threading.main_thread():
        for number, handler in _kept.items():
            _set_handler(number, handler)
        _signal.pthread_sigmask(signal.SIG_UNBLOCK, _kept)


def _set_unless_kept(number: int, handler: Any) -> Any:
    return _kept[number] if number in _kept else _set_handler(number, handler)


def _let_go() -> None:
    _signal.signal = _set_handler
    _kept.clear()


os.register_at_fork(after_in_child=_let_go)  # an env's own child may have any handlers that it likes
