"""Finds what an import path in a setting names."""

import importlib
import importlib.util
import os
import sys
import zlib
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from axiomrl.errors import SettingsError, nearest
from axiomrl.usercode import loading, namespaces
from axiomrl.usercode.import_graph import in_this_process
from axiomrl.usercode.loading import version, watch_imports
from axiomrl.usercode.moved import PACKAGES, import_following_moves
from axiomrl.usercode.objects import NO_MODULE, PickledObject
from axiomrl.usercode.search_path import folder_of, is_in, search

SHIPPED_CODE = "AXIOMRL_SHIPPED_CODE"  # on another machine: the folder that holds the user's files
# What import paths have named in the user's script. No child imports that, so each is sent these.
taken_from_script: dict[str, Any] = {}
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
    watch_imports()
    here = Path.cwd()
    if not where.endswith(".py"):
        search(here, last=not is_in(here, where.partition(".")[0]))
        return importlib.import_module(where)
    file = Path(os.path.expanduser(where)).resolve()  # noqa: PTH111 (Path's raises for an unknown ~user)
    search(here, last=not file.is_relative_to(here))
    for namespace in reversed(namespaces.entered):
        if module_name(file) in namespace.folders:
            return sys.modules.get(module_name(file)) or _run_file(file, namespace)
    file = Path(shipped, file.name) if (shipped := os.environ.get(SHIPPED_CODE)) else file
    if module := sys.modules.get(module_name(file)):
        return module
    if not version().peek(str(file)):
        raise SettingsError(f"there is no file {file}")
    search(file.parent)
    return _run_file(file, _namespace_beside(file))


def module_name(file: Path) -> str:
    """The suffix keeps a file called, say, random.py apart from the module of that name."""
    return f"{file.stem.replace('.', '_')}_{zlib.crc32(bytes(file)):08x}"


def _run_file(file: Path, namespace: namespaces.Namespace | None) -> ModuleType:
    spec = importlib.util.spec_from_file_location(module_name(file), file)
    assert spec is not None
    spec = namespace.claim(spec) if namespace else spec
    assert spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[spec.name]
        raise
    return module


def _namespace_beside(file: Path) -> namespaces.Namespace | None:
    """A file's imports mean its neighbours, also where another folder of the user's has taken their names."""
    folder = str(file.parent)
    if folder not in namespaces.of_folders:
        copies = (place for place in (*version().stand_ins, *version().importers) if place.folder == folder)
        names = {path.stem for path in file.parent.glob("*.py")}
        names |= {path.parent.name for path in file.parent.glob("*/*.py")}
        names |= {place.module.partition(".")[0] for place in copies}
        present = {name.partition(".")[0]: place.folder for name, place in in_this_process().items()}
        homes = {name: present.get(name) or _users_folder(name) for name in names - {file.stem}}
        taken = {
            name: folder
            for name, home in homes.items()
            if home and Path(home).resolve() != file.parent and not file.is_relative_to(Path(home, name))
        }
        if taken:
            namespaces.of_folders[folder] = namespaces.Namespace(taken, {})
    return namespaces.of_folders.get(folder)


def _users_folder(top: str) -> str | None:
    """Where an import would find that module, unless it is installed."""
    folder = None if top in sys.modules or top in sys.stdlib_module_names else folder_of(top)
    return folder if folder and loading.is_users(top, f"{folder}/{top}.py") else None
