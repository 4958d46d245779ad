"""Finds the features that need optional packages."""

from importlib.metadata import entry_points
from typing import Any

from axiomrl.errors import SettingsError

ENTRY_POINT_GROUP = "axiomrl.features"


def load_feature(name: str) -> Any:
    """What pyproject.toml registers under that name. Raises SettingsError if its extra is missing."""
    (entry,) = entry_points(group=ENTRY_POINT_GROUP, name=name)
    try:
        return entry.load()
    except ModuleNotFoundError as error:
        raise missing_extra(f"{error.name} is not installed: this", entry.extras[0]) from None


def missing_extra(what: str, extra: str) -> SettingsError:
    return SettingsError(
        f"{what} needs the {extra} extra. In AxiomRL's folder, run: pip install '.[{extra}]'"
    )
