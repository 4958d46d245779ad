"""Calls a function in a process of its own, where a crash or a hang cannot take the runner with it."""

import faulthandler
import os
import pickle
import socket
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from functools import partial
from multiprocessing.connection import wait
from typing import Any, TypeVar

from axiomrl import linux
from axiomrl.errors import RunError, SettingsError
from axiomrl.runtime.processes.channels import Notices
from axiomrl.runtime.processes.child import as_child, describe_ending
from axiomrl.runtime.processes.spawn import (
    EXIT_POLL_SECONDS,
    Child,
    kill_with_descendants,
    receive_call,
    send_call,
)
from axiomrl.shared.memory import Descriptor
from axiomrl.shared.messages import Fault

Result = TypeVar("Result")
NEVER = 1e8  # seconds; timers refuse much more
HUNG = 1  # the code with which faulthandler exits


class Probe:
    """A process whose function returns an answer, and something to keep or else None.

    One that keeps something waits to be given more work. That is how a simulator, which may be built only
    once, is first asked for its spaces and then trained on. `flag` names the setting behind `timeout`.
    """

    def __init__(
        self,
        function: Callable[[], tuple[Any, Any]],
        what: str,
        timeout: float,
        flag: str,
        environment: Mapping[str, str],
    ) -> None:
        self._what, self._timeout, self._limit = what, timeout, f"{timeout:g} s without an answer ({flag})"
        self._notices, self._answer = Notices(), Descriptor(linux.anonymous_memory(0))
        self._line, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        shared = (self._notices, self._answer, Descriptor(theirs.detach()), os.getpid())
        self._child = Child("probe", _answer, (function, what, timeout, *shared), environment)

    def answer(self) -> Any:
        """Waits for it. A SettingsError comes through as it is; any other failure becomes a RunError."""
        faults: list[Fault] = []
        while not (self._child.has_ended or self._has_answered()):
            faults += self._notices.drain()
        for fault in [*faults, *self._notices.drain()]:
            raise RunError(fault.in_full)
        if not (size := os.fstat(self._answer.number).st_size):
            self.close()
            code = self._child.process.returncode
            hint = f", as it does after {self._limit}" if code == HUNG else ""
            raise RunError(f"{self._what} failed: its process {describe_ending(code)}{hint}")
        result = pickle.loads(os.pread(self._answer.number, size, 0))
        if isinstance(result, SettingsError):
            raise result
        return result

    def ask(self, function: Callable[[Any], Any]) -> Any:
        """As `answer`, for that function of what the process kept. The process then ends."""
        os.ftruncate(self._answer.number, 0)
        self.become("probe", _answer_again, (function, self._timeout, self._answer))
        return self.answer()

    def become(self, name: str, function: Callable[..., None], arguments: tuple[Any, ...]) -> Child:
        """Has the process call that function, with what it kept as a last argument."""
        with suppress(ConnectionError):  # whoever watches the child finds that it has ended
            send_call(self._line, function, arguments)
        self._child.name = name
        return self._child

    def close(self) -> None:
        """Ends the process, and all that it has started."""
        if self._child.process.returncode is None:
            kill_with_descendants(self._child.process.pid)
            self._child.kill()
        self._line.close()

    def _has_answered(self) -> bool:
        return bool(wait([self._line], EXIT_POLL_SECONDS) and self._line.recv(1))


def call_isolated(function: Callable[[], Result], what: str, timeout: float) -> Result:
    """A SettingsError comes through as it is; any other failure becomes a RunError about `what`."""
    with closing(Probe(partial(_keeping_nothing, function), what, timeout, "--step-timeout", {})) as probe:
        return probe.answer()


def _keeping_nothing(function: Callable[[], Result]) -> tuple[Result, None]:
    return function(), None


def _answer(
    function: Callable[[], tuple[Any, Any]],
    what: str,
    timeout: float,
    notices: Notices,
    answer: Descriptor,
    descriptor: Descriptor,
    parent: int,
) -> None:
    os.setpgid(0, 0)
    linux.die_with_parent(parent)
    with as_child(what, notices):
        faulthandler.dump_traceback_later(min(timeout, NEVER), exit=True)
        try:
            result, kept = function()
        except SettingsError as error:
            result, kept = error, None
        faulthandler.cancel_dump_traceback_later()
        os.pwrite(answer.number, pickle.dumps(result), 0)
        if kept is not None:
            line = socket.socket(fileno=os.dup(descriptor.number))
            line.send(b"!")
            work, arguments = receive_call(line)
            work(*arguments, kept)


def _answer_again(function: Callable[[Any], Any], timeout: float, answer: Descriptor, kept: Any) -> None:
    faulthandler.dump_traceback_later(min(timeout, NEVER), exit=True)
    os.pwrite(answer.number, pickle.dumps(function(kept)), 0)
