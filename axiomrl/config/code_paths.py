"""The import paths in a run's settings."""

from collections.abc import Callable
from typing import Any

from axiomrl.config.schedules import Schedule
from axiomrl.config.settings import Config, having
from axiomrl.config.traits import Trait
from axiomrl.config.types import expanded, is_run_teacher
from axiomrl.usercode.objects import PickledObject

ALWAYS_CODE = having(Trait.ALWAYS_CODE)


def code_paths(config: Config) -> dict[str, list[str]]:
    """The paths in each setting that can name code. A built-in name or an env's id counts as a path."""
    return {name: paths_in(getattr(config, name)) for name in (*having(Trait.NAMES_CODE), *config.schedules)}


def named_code(config: Config) -> dict[str, list[str]]:
    """The files and modules that those paths start from, and their objects, for each setting that has any."""

    def start(name: str, path: str) -> str:
        if isinstance(path, PickledObject):
            return path
        if name == "teacher" and is_run_teacher(path):
            return ""
        return path.rpartition("." if ":" not in path and name in ALWAYS_CODE else ":")[0]

    starts = {name: [start(name, path) for path in paths] for name, paths in code_paths(config).items()}
    return {name: [*filter(None, wheres)] for name, wheres in starts.items() if any(wheres)}


def paths_in(value: Any) -> list[str]:
    paths: list[str] = []
    _map_paths(value, paths.append)
    return paths


def anchored(value: Any) -> Any:
    """A setting's value with its files made absolute, so that the run opens from any folder."""

    def absolute(path: str) -> str:
        file, _, name = path.rpartition(":")
        return f"{expanded(file).resolve()}:{name}" if file.endswith(".py") else path

    return _map_paths(value, absolute)


def _map_paths(value: Any, function: Callable[[str], Any]) -> Any:
    if isinstance(value, Schedule):
        return value if value.points else Schedule(function(value.text) or value.text)
    if isinstance(value, dict):  # tasks or eval_envs
        return value | {
            name: kwargs | {"env": function(kwargs["env"])}
            for name, kwargs in value.items()
            if isinstance(kwargs, dict) and isinstance(kwargs.get("env"), str)
        }
    return (
        [function(path) for path in value] if isinstance(value, tuple | list) else value and function(value)
    )
