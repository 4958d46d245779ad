"""What every command does around its work: notices, errors and exit codes."""

import logging
import signal
import sys
import warnings
from collections.abc import Callable
from typing import NoReturn

from axiomrl.errors import RunError, SettingsError


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # By name each time, since the live view swaps the stream to print above itself.
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + record.getMessage(), file=sys.stderr, flush=True)


def run_command(command: Callable[[], int]) -> NoReturn:
    logger = logging.getLogger("axiomrl")
    logger.handlers, logger.propagate = [_Notices()], False
    logger.setLevel(logging.INFO)
    warnings.filterwarnings("once", ".*out of date")
    try:
        code = command()
    except (SettingsError, RunError) as error:
        print(f"error: {str(error).rstrip()}", file=sys.stderr)
        code = 2 if isinstance(error, SettingsError) else 1
    except KeyboardInterrupt:
        code = 128 + signal.SIGINT
    sys.exit(code)
