"""Children that do one thing, and then stand by for another: probes, and the spare learner."""

import faulthandler
import gc
import os
import socket
import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

from axiomrl import linux
from axiomrl.errors import RunError, SettingsError
from axiomrl.runtime.processes.channels import Notices
from axiomrl.runtime.processes.child import (
    EXIT_POLL_SECONDS,
    LEARNER_ENVIRONMENT,
    Child,
    as_child,
    describe_ending,
    environment_with,
    flush_output,
    receive_call,
    send_call,
)
from axiomrl.shared.memory import Descriptor
from axiomrl.shared.messages import Fault

Result = TypeVar("Result")
NEVER = 1e8  # seconds; timers refuse much more
HUNG = 1  # the code with which faulthandler exits


class Standby(Child):
    """A child whose `main` is given the descriptor of a socket, on which it waits for its next call."""

    def __init__(self, name: str, main: Callable[[Descriptor], None], environment: Mapping[str, str]) -> None:
        self._line, far_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        super().__init__(name, partial(main, Descriptor(far_end.detach())), environment)

    def become(self, name: str, call: Callable[..., None]) -> Child:
        """Has the process make that call."""
        with suppress(ConnectionError):  # whoever watches the child finds that it has ended
            send_call(self._line, call)
        self.name = name
        return self

    def close(self) -> None:
        super().close()
        self._line.close()


class Probe(Standby):
    """Calls a function where a crash or a hang cannot take the runner with it.

    The function returns an answer, and an object that the process keeps as the last argument of its next
    call. That is how a simulator, which may be built only once, is first asked for its spaces and then
    trained on. `what` names the work in errors, and `flag` the setting behind `timeout`.
    """

    def __init__(
        self,
        function: Callable[[], tuple[Any, Any]],
        what: str,
        timeout: float,
        flag: str = "--step-timeout",
        environment: Mapping[str, str] = {},
    ) -> None:
        self._what, self._timeout, self._flag = what, timeout, flag
        self._notices = Notices()
        super().__init__("probe", partial(_probe, function, what, timeout, self._notices), environment)

    def answer(self) -> Any:
        """Waits for the answer. A SettingsError comes through as it is; any other failure is a RunError."""
        code = None
        while code is None:
            self._notices.wait(EXIT_POLL_SECONDS)
            code = self.exit_code
            for notice in self._notices.drain():
                if isinstance(notice, Fault):
                    raise RunError(notice.in_full)
                if isinstance(notice, SettingsError):
                    raise notice
                return notice
        hint = f", as it does after {self._timeout:g} s without an answer ({self._flag})"
        raise RunError(f"{self._what} failed: its process {describe_ending(code)}{hint * (code == HUNG)}")

    def ask(self, function: Callable[[Any], Any]) -> Any:
        """Returns that function's answer for the object that the process kept. The process then ends."""
        self.become("probe", partial(_answer_again, function, self._timeout, self._notices))
        return self.answer()


def call_isolated(function: Callable[[], Result], what: str, timeout: float, *options: Any) -> Result:
    """Returns the function's result from a Probe that keeps nothing. `options` are the Probe's."""
    with closing(Probe(lambda: (function(), None), what, timeout, *options)) as probe:
        return probe.answer()


def _probe(
    function: Callable[[], tuple[Any, Any]], what: str, timeout: float, notices: Notices, line: Descriptor
) -> None:
    os.setpgid(0, 0)
    with as_child(what, notices):
        try:
            answer, kept = _within(timeout, function)
        except SettingsError as error:
            answer, kept = error, None
        notices.put_nowait(answer)
        receive_call(line)(kept)


def _answer_again(function: Callable[[Any], Any], timeout: float, notices: Notices, kept: Any) -> None:
    notices.put_nowait(_within(timeout, partial(function, kept)))


def _within(timeout: float, function: Callable[[], Result]) -> Result:
    """If the function takes longer, the process prints where it is, and exits."""
    faulthandler.dump_traceback_later(min(timeout, NEVER), exit=True)
    try:
        return function()
    finally:
        faulthandler.cancel_dump_traceback_later()
        flush_output()  # the process may be killed as soon as it has answered


class Spare(Standby):
    """Loads torch while the runner does, and becomes a run's first learner unless it is closed before."""

    def __init__(self) -> None:
        super().__init__("spare", _load_learner, LEARNER_ENVIRONMENT)

    @classmethod
    def unless(cls, is_serial: bool) -> "AbstractContextManager[Spare | None]":
        """A spare that is closed as the block ends. A serial run has no use for one."""
        return nullcontext() if is_serial else closing(cls())

    def become(self, name: str, call: Callable[..., None]) -> Child:
        """Returns a process that makes the call as if it had been started now."""
        environment = environment_with(LEARNER_ENVIRONMENT)
        try:
            send_call(self._line, partial(_catch_up, name, environment, sys.path, Path.cwd()))
            return super().become(name, call)
        except OSError:  # it has ended, or there are more workers' pipes than a message holds
            self.close()
            return Child(name, call, LEARNER_ENVIRONMENT)


def _load_learner(line: Descriptor) -> None:
    gc.disable()  # until a call has been read, as in any child
    import_module("axiomrl.runtime.processes.learner")
    receive_call(line)()  # catches up first, since reading the learner's call may need the new sys.path
    receive_call(line)()


def _catch_up(name: str, environment: dict[str, str], path: list[str], folder: Path) -> None:
    """Takes on what the runner, or the user's code in it, has changed since this process began."""
    linux.name_process(name)
    os.environ.clear()
    os.environ.update(environment)
    sys.path[:] = path
    os.chdir(folder)
