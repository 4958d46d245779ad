"""Stop signals: their handlers, and how one becomes a request to save and exit.

Our handlers are kept from an env that would replace them, as Isaac Lab and SDL do: theirs usually end the
process at once, with weights that are not saved yet. A fork does not inherit ours, so that an env's own
child still obeys terminate().
"""

import _signal  # type: ignore[import-not-found]
import os
import select
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

_HANGUP = () if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else (signal.SIGHUP,)  # not under nohup
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGXCPU, *_HANGUP)
CALLBACK_SECONDS = 3  # that one callback may take after a stop signal
SERIAL_SECONDS = 5  # that a serial run may take

# What `signal.signal` calls, also where a module has imported that function by name.
_set_handler = _signal.signal
_replaced: dict[int, Any] = {}  # the handlers that were there before ours
_kept: dict[int, Any] = {}  # the handlers that no env may replace


class StuckError(BaseException):
    """Raised, once, into whatever holds up a stop. Not an Exception, so that no env swallows it."""


class Interruption:
    """Notes a stop signal, and clears away whatever would hold the stop up. Calling it says if one came."""

    def __init__(self) -> None:
        self.signal: int | None = None
        self._seconds = 0  # since the signal
        self._has_broken_out = False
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
            if _is_main_thread():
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


@contextmanager
def handling(numbers: Iterable[int], handler: Callable[[int, Any], None]) -> Iterator[None]:
    """Has that handler take those signals for the length of a block."""
    previous = {number: _set_own_handler(number, handler) for number in numbers}
    outermost = previous.keys() - _replaced.keys()
    _replaced.update({number: previous[number] for number in outermost})
    try:
        yield
    finally:
        for number, earlier in previous.items():
            _set_own_handler(number, earlier)
        for number in outermost:
            _replaced.pop(number, None)


@contextmanager
def leaving_stops_to_the_runner() -> Iterator[None]:
    """A scheduler signals every process of a job. An empty handler, unlike SIG_IGN, ends at an exec."""
    with handling(STOP_SIGNALS, lambda *_: None):
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        yield


@contextmanager
def keeping_stop_handlers() -> Iterator[None]:
    """For the length of a block in the main thread, `signal.signal` leaves the stop signals alone.

    Compiled code does not go through that function. `reclaim_stop_signals` undoes what it has done.
    """
    if _kept or not _is_main_thread():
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


def reclaim_stop_signals() -> None:
    """Installs the kept handlers again, if there are any, and unblocks their signals."""
    if _kept and _is_main_thread():
        for number, handler in _kept.items():
            _set_handler(number, handler)
        _signal.pthread_sigmask(signal.SIG_UNBLOCK, _kept)


def silence(stream: TextIO) -> None:
    """Sends all further output to nowhere. A write that is blocked goes there too, once a signal wakes it."""
    with Path(os.devnull).open("w") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


def _silence_blocked_output() -> None:
    """A pipe that nobody reads would block every further line, and the exit."""
    for stream in (sys.__stdout__, sys.__stderr__):
        with suppress(OSError, ValueError):
            if stream and not select.select([], [stream], [], 0)[1]:
                silence(stream)


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _set_own_handler(number: int, handler: Any) -> Any:
    if number in _kept:
        _kept[number] = handler
    return _set_handler(number, handler)


def _set_unless_kept(number: int, handler: Any) -> Any:
    return _kept[number] if number in _kept else _set_handler(number, handler)


def _let_go() -> None:
    _signal.signal = _set_handler
    _kept.clear()


def _put_back() -> None:
    _let_go()
    for number, handler in _replaced.items():
        _set_handler(number, handler)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _replaced)
    _replaced.clear()


# Python would drop a signal that reached the child before its handlers were put back.
os.register_at_fork(
    before=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, _replaced),
    after_in_parent=lambda: signal.pthread_sigmask(signal.SIG_UNBLOCK, _replaced),
    after_in_child=_put_back,
)
