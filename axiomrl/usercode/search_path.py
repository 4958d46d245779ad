"""Puts the user's folders on `sys.path`, and forgets the modules from before an edit or another run."""

import os
import struct
import sys
import sysconfig
from collections.abc import Iterable
from contextlib import suppress
from importlib import invalidate_caches
from importlib.machinery import NamespaceLoader, PathFinder, SourceFileLoader
from pathlib import Path

import psutil

from axiomrl.usercode import namespaces
from axiomrl.usercode.import_graph import ImportGraph, in_this_process
from axiomrl.usercode.loading import Place, loaded, version

_added: set[str] = set()  # the folders that were put on sys.path for runs
_given: set[str] = set()  # those that the process or its script put there


def search(folder: Path, last: bool = False) -> None:
    """Adds it behind the standard library, but ahead of installed packages: one has its own `tests`."""
    _sort_path()
    if str(folder) not in _given:
        _added.add(str(folder))
    installed = sysconfig.get_path("purelib")
    index = sys.path.index(installed) if installed in sys.path and not last else len(sys.path)
    if str(folder) not in sys.path[:index]:
        sys.path[index:] = [str(folder), *(other for other in sys.path[index:] if other != str(folder))]


def is_in(folder: Path, top: str) -> bool:
    """Whether that folder has a module or a package of that name."""
    return PathFinder.find_spec(top, [str(folder)]) is not None


def folder_of(top: str) -> str | None:
    """The folder in which a new import would find a top-level module or package. It imports nothing."""
    if top.isidentifier():  # to find a dotted name, Python would import its parents
        for finder in sys.meta_path:
            if spec := finder.find_spec(top, None):
                inside = next(iter(spec.submodule_search_locations or ()), spec.origin or "")
                return _normal(Path(inside).parent)
    return None


def refresh(named: Iterable[str] | None = None) -> None:
    """Has the next import of these files and modules give what it would in a new process.

    A module is forgotten if its file was edited, or if its name now means another file or none. So are
    those that import it. With no `named`, the folders of earlier runs stay on the path.
    """
    invalidate_caches()
    _sort_path()
    if named is not None:
        _keep_only({_normal(Path(where).parent) for where in named if where.endswith(".py")})
    present = in_this_process()
    stale = {place for place in loaded if _is_stale(place)}
    began = psutil.Process().create_time()
    of_script = {name: place for name, place in present.items() if place not in loaded}
    stale |= {place for name, place in of_script.items() if _was_edited(name, place, began)}
    if not stale:
        return
    importers = {place: loaded[place].importers if place in loaded else () for place in {*present.values()}}
    importers |= {place: record.importers for place, record in loaded.items()}
    gone = ImportGraph(importers, _content_run).dependents(stale)
    for name in sorted((name for name, place in present.items() if place in gone), reverse=True):
        package, _, last = name.rpartition(".")
        if getattr(sys.modules.get(package), "__dict__", {}).get(last) is sys.modules.pop(name):
            delattr(sys.modules[package], last)
    _forget_bare_packages({place.module.partition(".")[0] for place in gone})
    for place in gone:
        loaded.pop(place, None)
        namespaces.of_folders.pop(place.folder, None)


def _sort_path() -> None:
    """A new entry from which a run has imported was put there by that run's code."""
    new = {*map(_normal, sys.path)} - _added - _given
    _added.update(new & {place.folder for place in loaded if loaded[place].importers} if new else ())
    _given.update(new - _added)


def _keep_only(folders: set[str]) -> None:
    """Takes the folders of earlier runs off the path, also those that their code put there."""
    earlier = _added - {*folders, str(Path.cwd()), *(place.folder for place in version().importers)}
    sys.path[:] = [entry for entry in sys.path if _normal(entry) not in earlier]
    _added.difference_update(earlier)


def _is_stale(place: Place) -> bool:
    source = version().peek(place.file)
    if source is None or source.content != loaded[place].content:
        return True
    found = folder_of(place.module.partition(".")[0])
    return found != place.folder and bool(found or loaded[place].importers)


def _was_edited(name: str, place: Place, process_began: float) -> bool:
    """For a module that the script imported: whether it was replaced, or differs from its bytecode."""
    module = sys.modules[name]
    file = Path(place.file)
    if not file.exists():
        return folder_of(name.partition(".")[0]) not in (None, place.folder)
    with suppress(OSError, TypeError, AttributeError, struct.error):
        now = file.stat()
        if type(module.__loader__) is SourceFileLoader and now.st_mtime > process_began:
            is_hashed, *then = struct.unpack_from("<4xIII", Path(module.__cached__).read_bytes())
            return not is_hashed and then != [int(now.st_mtime), now.st_size]
    return False


def _content_run(place: Place) -> bytes:
    source = loaded.get(place) or version().peek(place.file)
    return source.content if source else b""


def _forget_bare_packages(tops: set[str]) -> None:
    """A package with no __init__.py remembers its folders, so it goes with the last of its modules."""
    for top in tops - {name.partition(".")[0] for name in in_this_process()}:
        for name in [name for name in sys.modules if name.partition(".")[0] == top]:
            if type(getattr(sys.modules[name], "__loader__", None)) is NamespaceLoader:
                del sys.modules[name]


def _normal(folder: str | Path) -> str:
    return os.path.normpath(Path(folder).absolute())
