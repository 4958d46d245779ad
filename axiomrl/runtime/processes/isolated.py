"""Calls a function in a process of its own, where a crash or a hang cannot take the runner with it."""

import faulthandler
import os
import pickle
from collections.abc import Callable
from typing import TypeVar

from axiomrl import linux
from axiomrl.errors import RunError, SettingsError
from axiomrl.runtime.processes.channels import Notices
from axiomrl.runtime.processes.child import as_child, describe_ending
from axiomrl.runtime.processes.spawn import EXIT_POLL_SECONDS, Child, kill_with_descendants
from axiomrl.shared.memory import Descriptor
from axiomrl.shared.messages import Fault

Result = TypeVar("Result")
HUNG = 1  # the code with which faulthandler exits


def call_isolated(function: Callable[[], Result], what: str, timeout: float) -> Result:
    """A SettingsError comes through as it is; any other failure becomes a RunError about `what`."""
    notices, answer = Notices(), Descriptor(linux.anonymous_memory(0))
    child = Child("probe", _answer, (function, what, timeout, notices, answer, os.getpid()), {})
    try:
        faults: list[Fault] = []
        while not child.has_ended:
            notices.wait(EXIT_POLL_SECONDS)
            faults += notices.drain()
        faults += notices.drain()
    finally:
        kill_with_descendants(child.process.pid)
        child.kill()
    if faults:
        raise RunError(faults[0].in_full)
    if not (size := os.fstat(answer.number).st_size):
        code = child.process.returncode
        hint = f", as it does after {timeout:g} s without an answer (--step-timeout)" if code == HUNG else ""
        raise RunError(f"{what} failed: its process {describe_ending(code)}{hint}")
    result = pickle.loads(os.pread(answer.number, size, 0))
    if isinstance(result, SettingsError):
        raise result
    return result


def _answer(
    function: Callable[[], object],
    what: str,
    timeout: float,
    notices: Notices,
    answer: Descriptor,
    parent: int,
) -> None:
    os.setpgid(0, 0)
    linux.die_with_parent(parent)
    with as_child(what, notices):
        faulthandler.dump_traceback_later(timeout, exit=True)
        try:
            result = function()
        except SettingsError as error:
            result = error
        os.write(answer.number, pickle.dumps(result))
