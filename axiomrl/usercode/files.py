"""Finds the user's own files behind the import paths in a run's settings."""

import ast
import site
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from axiomrl.config.schedules import Schedule
from axiomrl.config.settings import Config
from axiomrl.usercode.importing import find_package, stand_in
from axiomrl.usercode.objects import NO_MODULE, PickledObject

NAMING_CODE = (
    "env",
    "wrappers",
    "eval_env",
    "encoder",
    "critic_encoder",
    "algo",
    "extra_loss",
    "callbacks",
    "eval_envs",
    "teacher",
)
NOT_THE_USERS = ("axiomrl", "axiomrl_ext", "__main__", NO_MODULE)


class Named(NamedTuple):
    """A file or a module that a setting names."""

    where: str  # as an import starts from it: the file, or the top-level package
    root: Path  # the folder that its imports are found in
    files: set[Path]  # it, and all that it imports from there


def naming_code(config: Config) -> list[str]:
    """Its settings that can name code."""
    return [*NAMING_CODE, *config.schedules]


def paths_in(value: Any) -> list[str]:
    """The import paths in the value of a setting that names code."""
    paths: list[str] = []

    def note(path: str) -> str:
        paths.append(path)
        return path

    with_each_path(value, note)
    return paths


def with_each_path(value: Any, change: Callable[[str], str]) -> Any:
    """That value with each of them changed."""
    if isinstance(value, Schedule):
        return value if value.points else Schedule(change(value.text))
    if isinstance(value, dict):  # eval_envs
        named = {
            name: each
            for name, each in value.items()
            if isinstance(each, dict) and isinstance(each.get("env"), str)
        }
        return value | {name: each | {"env": change(each["env"])} for name, each in named.items()}
    return [change(each) for each in value] if isinstance(value, tuple | list) else value and change(value)


def named_code(config: Config) -> Iterator[Named]:
    """What its settings name, apart from what pip has installed."""
    installed = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]
    for name in naming_code(config):
        for path in paths_in(getattr(config, name)):
            is_dotted = ":" not in path and name in ("wrappers", "extra_loss", "callbacks")
            where = path.rpartition("." if is_dotted else ":")[0]
            top = where.partition(".")[0]
            if where.endswith(".py") and (file := Path(stand_in(where))).is_file():
                yield Named(where, file.parent, _with_imports([file], file.parent))
            elif top.isidentifier() and top not in NOT_THE_USERS and not isinstance(path, PickledObject):
                place = Path(stand_in(top), top) if stand_in(top) != top else find_package(top)
                if place and not any(map(place.is_relative_to, installed)):
                    yield Named(
                        top, place.parent, _with_imports(_files_of(where, place.parent), place.parent)
                    )


def _files_of(module: str, root: Path) -> list[Path]:
    """Those that importing it runs, if it lies in that folder."""
    names = module.split(".")
    places = [
        root.joinpath(*names[: count + 1]) for count in range(len(names)) if names[0] not in NOT_THE_USERS
    ]
    return [file for each in places for file in (each / "__init__.py", Path(f"{each}.py")) if file.is_file()]


def _with_imports(files: list[Path], root: Path) -> set[Path]:
    found: set[Path] = set()
    while files:
        if (file := files.pop()) not in found:
            found.add(file)
            with suppress(SyntaxError):  # which its import explains better
                files += [each for module in _imported_by(file, root) for each in _files_of(module, root)]
    return found


def _imported_by(file: Path, root: Path) -> Iterator[str]:
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = file.relative_to(root).parts[: -node.level] if node.level else ()
            yield from (".".join(filter(None, [*package, node.module, each.name])) for each in node.names)
