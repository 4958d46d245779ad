"""What every command does around its work: notices, errors and exit codes."""

import logging
import signal
import sys
from collections.abc import Callable
from typing import NoReturn, TextIO

from axiomrl.errors import RunError, SettingsError, printable
from axiomrl.shared.stop_signals import STOP_SIGNALS, handling, silence


def say(text: str, stream: TextIO) -> None:
    """Prints a line. A full disk or a closed pipe neither stops the run nor changes its exit code."""
    try:
        print(printable(text), file=stream, flush=True)
    except OSError:
        silence(stream)


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # By name each time, since the live view swaps the stream to print above itself.
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        say(prefix + record.getMessage(), sys.stderr)


def each_notice_once() -> None:
    """Drops repeated log lines, for a command that starts several runs."""
    seen: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        is_first = record.getMessage() not in seen
        seen.add(record.getMessage())
        return is_first

    logging.getLogger("axiomrl").handlers[0].addFilter(is_new)


class _Stopped(KeyboardInterrupt):
    """A stop signal arrived. The argument is its number."""


def run_command(command: Callable[[], int]) -> NoReturn:
    """Runs a command, and exits with its code.

    A stop signal unwinds it, so that no half-written output is left. Training has handlers of its own.
    """
    logger = logging.getLogger("axiomrl")
    logger.handlers, logger.propagate = [_Notices()], False
    logger.setLevel(logging.INFO)
    try:
        with handling(STOP_SIGNALS, _stop):
            code = command()
            sys.stdout.flush()
    except (SettingsError, RunError) as error:
        say(f"error: {str(error).rstrip()}", sys.stderr)
        code = 2 if isinstance(error, SettingsError) else 1
    except BrokenPipeError:  # the reader has seen enough
        silence(sys.stdout)
        code = 128 + signal.SIGPIPE
    except OSError as error:
        cause = ": ".join(str(part) for part in (error.filename, error.strerror) if part)
        say(f"error: {cause or error}", sys.stderr)
        code = 1
    except KeyboardInterrupt as stop:
        code = 128 + (stop.args[0] if isinstance(stop, _Stopped) else signal.SIGINT)
    sys.exit(code)


def _stop(number: int, _: object) -> None:
    raise _Stopped(number)
