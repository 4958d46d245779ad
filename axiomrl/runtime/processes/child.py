"""What every child does around its work."""

import faulthandler
import logging
import logging.handlers
import os
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from axiomrl.runtime.processes.channels import Notices
from axiomrl.shared.messages import Fault

REPORTED_FAILURE = 70  # the exit code of a child that has sent its traceback
TRACEBACK_SIGNAL = signal.SIGRTMIN  # print where the process is, and die


@contextmanager
def as_child(name: str, notices: Notices, remedy: str = "") -> Iterator[None]:
    """Sends the log and any exception to the runner, and ends the process when the block ends."""
    faulthandler.enable()
    faulthandler.register(TRACEBACK_SIGNAL, chain=True)
    warnings.filterwarnings("ignore", ".*out of date")  # Gymnasium would say so once for each worker
    logger = logging.getLogger("axiomrl")
    logger.handlers, logger.propagate = [logging.handlers.QueueHandler(notices)], False  # type: ignore[arg-type]
    logger.setLevel(logging.INFO)
    try:
        yield
    except BaseException as error:
        notices.put_nowait(Fault.of(f"{name} failed", error, remedy))
        _exit(REPORTED_FAILURE)
    _exit(0)


def describe_ending(exit_code: int) -> str:
    """How a process ended, in words that follow its name."""
    if exit_code >= 0:
        return f"exited with code {exit_code}"
    return f"was ended by signal {-exit_code} ({signal.strsignal(-exit_code)})"


def _exit(code: int) -> NoReturn:
    """At once: unloading torch takes a second, and a fork must not return into its parent's code."""
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(code)
