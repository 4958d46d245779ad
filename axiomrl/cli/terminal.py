"""What every command does around its work: notices, errors and exit codes."""

import logging
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn, TextIO

from axiomrl.errors import RunError, SettingsError


def say(text: str, stream: TextIO) -> None:
    """A full disk, or a reader that has gone, is no reason to lose the run or to change its exit code."""
    try:
        print(text, file=stream, flush=True)
    except OSError:
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # By name each time, since the live view swaps the stream to print above itself.
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        say(prefix + record.getMessage(), sys.stderr)


def each_notice_once() -> None:
    """For a command that starts several runs."""
    seen: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        count = len(seen)
        seen.add(record.getMessage())
        return len(seen) > count

    logging.getLogger("axiomrl").handlers[0].addFilter(is_new)


def run_command(command: Callable[[], int]) -> NoReturn:
    logger = logging.getLogger("axiomrl")
    logger.handlers, logger.propagate = [_Notices()], False
    logger.setLevel(logging.INFO)
    try:
        code = command()
    except (SettingsError, RunError) as error:
        say(f"error: {str(error).rstrip()}", sys.stderr)
        code = 2 if isinstance(error, SettingsError) else 1
    except KeyboardInterrupt:
        code = 128 + signal.SIGINT
    sys.exit(code)
