"""Paths as people type them."""

from os import PathLike
from pathlib import Path

from axiomrl.errors import SettingsError


def expanded(path: str | PathLike[str]) -> Path:
    """With a leading ~ or ~user replaced by that home folder."""
    try:
        return Path(path).expanduser()
    except RuntimeError:
        raise SettingsError(f"{path}: there is no home folder for {Path(path).parts[0]}") from None
