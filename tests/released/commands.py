"""Runs the installed commands in this process, through their entry points."""

import gc
import logging
import sys
from contextlib import redirect_stderr, redirect_stdout
from importlib.metadata import entry_points
from io import StringIO
from shlex import split
from unittest import mock


def command(line, exits=0):
    """Checks the exit code. Returns the standard output, or after a failure the errors too."""
    words, logger, out, errors = split(line), logging.getLogger("axiomrl"), StringIO(), StringIO()
    main = entry_points(group="console_scripts")[words[0]].load()
    handlers, propagate, level = logger.handlers[:], logger.propagate, logger.level
    try:
        with mock.patch.object(sys, "argv", words), redirect_stdout(out), redirect_stderr(errors):
            code = main()
    except SystemExit as stop:
        code = stop.code
    finally:
        logger.handlers, logger.propagate = handlers, propagate
        logger.setLevel(level)
        gc.unfreeze()
        gc.enable()
    assert (code or 0) == exits, f"{line} exited with {code}:\n{out.getvalue()}{errors.getvalue()}"
    return out.getvalue() + (errors.getvalue() if exits else "")
