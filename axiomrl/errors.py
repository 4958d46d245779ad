"""The two ways in which AxiomRL says no."""

import difflib


class SettingsError(ValueError):
    """What was asked for cannot be done; the message gives the way out. Exit code 2."""


class RunError(RuntimeError):
    """Training began and failed; the message gives the cause, with its traceback. Exit code 1."""


def nearest(name: str, known: list[str]) -> str:
    """A hint to append to a message, or nothing if no known name is close."""
    return "".join(f"; did you mean {match!r}?" for match in difflib.get_close_matches(name, known, n=1))
