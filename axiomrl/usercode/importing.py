"""Finds what an import path in a setting names."""

import importlib
import importlib.machinery
import importlib.util
import json
import os
import sys
import sysconfig
import zlib
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from axiomrl.errors import SettingsError, nearest
from axiomrl.usercode.moved import PACKAGES, import_following_moves, search_working_folder
from axiomrl.usercode.objects import NO_MODULE, PickledObject

SHIPPED_CODE = "AXIOMRL_SHIPPED_CODE"  # on another machine: the folder that holds the user's files
KEPT_CODE = "AXIOMRL_KEPT_CODE"  # JSON: a run's copy of each file or package that was not found
# What import paths have named in the user's script. No child imports that, so each is sent these.
taken_from_script: dict[str, Any] = {}
_in_use: dict[str, tuple[Path, str]] = {}  # the folder and the hash of each of the user's files, as last seen
_searched: set[Path] = set()  # folders that were added to sys.path here
being_imported: list[str] = []  # the modules that are being imported for a setting now


def import_object(path: str) -> Any:
    """The object at `module:name`, `module.name` or `file.py:name`."""
    if isinstance(path, PickledObject):
        return path.object
    where, _, name = path.rpartition(":" if ":" in path else ".")
    if where == NO_MODULE:
        raise SettingsError(f"{path} was a Python object, which a config file cannot hold; give it again")
    if not where or not name:
        raise SettingsError(f"{path!r} is not an import path; write module:name or file.py:name")
    found: Any = import_module(where)
    for attribute in name.split("."):
        if not hasattr(found, attribute):
            raise SettingsError(f"{where} has no {name!r}{nearest(attribute, dir(found))}")
        found = getattr(found, attribute)
    if where == "__main__":
        outermost = name.partition(".")[0]
        taken_from_script[outermost] = getattr(sys.modules[where], outermost)
    return found


def import_module(where: str, is_users: bool = True) -> ModuleType:
    """A module by its file, or by its name: installed, or in the working folder.

    That folder may be somebody else's run, so it is searched only for code that the user chose.
    """
    being_imported.append(where)
    try:
        is_users = is_users and where.partition(".")[0] not in PACKAGES
        return import_following_moves(partial(_import if is_users else importlib.import_module, where))
    except ModuleNotFoundError as error:
        if where.endswith(".py"):  # its traceback shows the line
            raise
        advice = "Install it, or add its folder to PYTHONPATH"
        raise SettingsError(f"cannot import {where}: {error}. {advice}") from None
    finally:
        being_imported.pop()


def _import(where: str) -> ModuleType:
    search_working_folder()
    if where.endswith(".py"):
        shipped = os.environ.get(SHIPPED_CODE)
        file = Path(shipped, Path(where).name) if shipped else _absolute(stand_in(where))
        return _import_file(file, file if shipped else _absolute(where))
    top = where.partition(".")[0]
    if importlib.machinery.PathFinder.find_spec(top, [str(Path.cwd())]):
        _search(Path.cwd())
    if top != stand_in(top):
        _search(Path(stand_in(top)))
    return importlib.import_module(where)


def stand_in(where: str) -> str:
    """The copy of a file that is gone, or the folder with the copy of a package. Otherwise `where` itself."""
    copy = json.loads(os.environ.get(KEPT_CODE, "{}")).get(where)
    is_gone = copy and not (Path(where).exists() if where.endswith(".py") else find_package(where))
    return copy if is_gone else where


def set_stand_in(where: str, copy: Path | None) -> None:
    """Names the copy, for this process and its children. An earlier copy is no longer searched."""
    copies = json.loads(os.environ.get(KEPT_CODE, "{}"))
    if (earlier := copies.pop(where, None)) in sys.path:
        sys.path.remove(earlier)
    if copy or earlier:
        os.environ[KEPT_CODE] = json.dumps(copies | ({where: str(copy)} if copy else {}))


def refresh(root: Path, hashes: dict[str, str]) -> None:
    """Has the next import read those files of that folder, as a new process would.

    Otherwise a module would stay as it was before an edit, or as another run's file of the same name has it.
    """
    now = {name: (root, mark) for name, mark in hashes.items()}
    if stale := {_in_use[name][0] for name in now if _in_use.get(name, now[name]) != now[name]}:
        files = {str(folder / name) for folder in stale for name in now}
        for name, module in list(sys.modules.items()):
            if name != "__main__" and getattr(module, "__dict__", {}).get("__file__") in files:
                del sys.modules[name]
        sys.path[:] = [place for place in sys.path if Path(place) not in (stale - {root}) & _searched]
        importlib.invalidate_caches()
    _in_use.update(now)


def find_package(name: str) -> Path | None:
    """The folder or the file of a top-level module, without importing it."""
    if not name.isidentifier():  # to find a dotted name, Python would import its parents
        return None
    spec = importlib.machinery.PathFinder.find_spec(name, _path_with(Path.cwd())) or (
        name not in sys.modules and importlib.util.find_spec(name)
    )
    if not spec or not (spec.submodule_search_locations or spec.has_location):
        return None
    return Path(next(iter(spec.submodule_search_locations or [str(spec.origin)])))


def _absolute(file: str) -> Path:
    return Path(os.path.expanduser(file)).resolve()  # noqa: PTH111 (Path's raises for an unknown ~user)


def _import_file(file: Path, original: Path) -> ModuleType:
    """A copy gets the name of its `original`, by which pickles know its classes."""
    # The suffix keeps a file called, say, random.py apart from the module of that name.
    name = f"{file.stem.replace('.', '_')}_{zlib.crc32(bytes(original)):08x}"
    if name in sys.modules and sys.modules[name].__file__ == str(file):
        return sys.modules[name]
    if not file.is_file():
        raise SettingsError(f"there is no file {file}")
    _search(file.parent)
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _search(folder: Path) -> None:
    if (path := _path_with(folder)) != sys.path:
        _searched.add(folder)
        sys.path[:] = path


def _path_with(folder: Path) -> list[str]:
    """It goes behind the standard library, but ahead of installed packages: one has its own `tests`."""
    installed = sysconfig.get_path("purelib")
    place = sys.path.index(installed) if installed in sys.path else len(sys.path)
    if str(folder) in sys.path[:place]:
        return list(sys.path)
    return [*sys.path[:place], str(folder), *(other for other in sys.path[place:] if other != str(folder))]
