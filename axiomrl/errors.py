"""The ways in which AxiomRL says no."""

import difflib
import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager


class SettingsError(ValueError):
    """What was asked for cannot be done; the message gives the way out. Exit code 2."""


class RunError(RuntimeError):
    """Training began and failed; the message gives the cause, with its traceback. Exit code 1."""


class EnvError(RunError):
    """An env does what no rebuild would mend; the message says what."""


@contextmanager
def failures_of(what: str) -> Iterator[None]:
    """Around a user's code: its exception, or its call of sys.exit, becomes a RunError about `what`."""
    try:
        yield
    except (SettingsError, RunError):
        raise
    except (Exception, SystemExit) as error:
        trace = "".join(traceback.format_exception(error))
        raise RunError(f"{what} failed: {type(error).__name__}: {error}\n{trace}") from error


def printable(text: str) -> str:
    """With control characters spelled out. In a run's names, they could steer a terminal or spoil an SVG."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda match: ascii(match[0])[1:-1], text)


def nearest(name: str, known: list[str]) -> str:
    """A hint to append to a message, or nothing if no known name is close."""
    return "".join(f"; did you mean {match!r}?" for match in difflib.get_close_matches(name, known, n=1))
