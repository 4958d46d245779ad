"""A process that loads torch while the runner does, so that the learner need not wait for that again."""

import gc
import os
import socket
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from axiomrl import linux
from axiomrl.runtime.processes.spawn import (
    LEARNER_ENVIRONMENT,
    Child,
    environment_with,
    receive_call,
    send_call,
)
from axiomrl.shared.memory import Descriptor


class Spare:
    """Becomes the first learner of a run, unless it is closed before."""

    def __init__(self) -> None:
        self._line, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._child = Child("spare", _wait, (Descriptor(theirs.detach()), os.getpid()), LEARNER_ENVIRONMENT)

    def become(self, name: str, function: Callable[..., None], arguments: tuple[Any, ...]) -> Child:
        """A process that calls that function, as if it had been started now."""
        try:
            send_call(
                self._line, _catch_up, (name, environment_with(LEARNER_ENVIRONMENT), sys.path, Path.cwd())
            )
            send_call(self._line, function, arguments)
        except OSError:  # it has ended, or there are more workers' pipes than a message holds
            self.close()
            return Child(name, function, arguments, LEARNER_ENVIRONMENT)
        self._child.name = name
        return self._child

    def close(self) -> None:
        """Ends the process, whatever it has become."""
        self._child.kill()
        self._line.close()


def _wait(descriptor: Descriptor, runner: int) -> None:
    linux.die_with_parent(runner)
    gc.disable()  # until a call has been read, as in any child
    import_module("axiomrl.runtime.processes.learner_process")
    line = socket.socket(fileno=os.dup(descriptor.number))
    while line.recv(1, socket.MSG_PEEK):  # nothing comes once the runner has gone
        function, arguments = receive_call(line)
        function(*arguments)


def _catch_up(name: str, environment: dict[str, str], path: list[str], folder: Path) -> None:
    """With what the runner, or the user's code in it, has changed since this process began."""
    linux.name_process(f"axiomrl-{name}")
    os.environ.clear()
    os.environ.update(environment)
    sys.path[:] = path
    os.chdir(folder)
