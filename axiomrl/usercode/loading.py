"""Sees each of the user's files that Python loads, and decides which bytes it gets.

During a start, the first process that reads a file writes it to a journal, which all the others share. So an
edit reaches neither a rebuilt worker nor the evaluator, and the journal says what was really loaded.
"""

import fcntl
import json
import linecache
import os
import site
import sys
import sysconfig
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import cache_from_source, decode_source, spec_from_file_location
from multiprocessing.reduction import DupFd
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, NamedTuple

from axiomrl import linux

OURS = ("axiomrl", "axiomrl_ext", "axiomrl_configs")
ENV = "env"  # stands among the importers of what is loaded while an env is made or stepped
CALLERS_OF_ENVS = ("axiomrl.envs.", "axiomrl.simulator.", "axiomrl_ext.")


class Place(NamedTuple):
    """Where a module's file is: a folder that imports search, and the path in it."""

    folder: str
    name: str

    @classmethod
    def of(cls, module: str, file: str) -> "Place":
        """The place of a module that was loaded from that file."""
        return _place_of(module, os.path.abspath(file))  # noqa: PTH100 (it must not follow links)

    @property
    def file(self) -> str:
        return f"{self.folder.rstrip('/')}/{self.name}"

    @property
    def module(self) -> str:
        return self.name.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


@cache  # every checkpoint asks for the place of every module that the user has loaded
def _place_of(module: str, absolute_file: str) -> Place:
    path = Path(absolute_file)
    depth = module.count(".") + (path.name == "__init__.py")
    found = Place(str(path.parents[min(depth, len(path.parents) - 1)]), "/".join(path.parts[-depth - 1 :]))
    return found if found.module == module else Place(str(path.parent), path.name)


class Source(NamedTuple):
    """A file's bytes, and its permissions."""

    content: bytes
    mode: int

    @classmethod
    def read(cls, file: str | Path) -> "Source | None":
        """None if there is no such file."""
        with suppress(OSError):
            return cls(Path(file).read_bytes(), Path(file).stat().st_mode & 0o666)
        return None


Sources = dict[Place, Source]


class Version:
    """The user's code as one start sees it. With no `journal`, a file is read afresh each time."""

    def __init__(self, journal: int | None = None) -> None:
        self.journal = journal
        self.stand_ins: Sources = {}  # a run's copies, for the files that are gone
        self.network: dict[str, Sources] = {}  # by setting: a run's copy of its network, if that was edited
        self.has_begun = False  # once it has, opening another run changes nothing that is loaded
        self._pinned: dict[str, Source] = {}
        self._importers: dict[Place, set[str]] = {}
        self._offset = 0

    def __reduce__(self) -> tuple[Any, ...]:
        """For a child. Unpickling has that process's imports go by this version."""
        return _adopt, (None if self.journal is None else DupFd(self.journal), self.stand_ins, self.network)

    @property
    def importers(self) -> dict[Place, set[str]]:
        """What any process has loaded so far, each with the files that imported it."""
        self._catch_up()
        return self._importers

    def peek(self, file: str) -> Source | None:
        """What an import of that file would run."""
        self._catch_up()
        copies = (source for place, source in self.stand_ins.items() if place.file == file)
        return self._pinned.get(file) or Source.read(file) or next(copies, None)

    def pin(self, place: Place, importer: str = "") -> Source | None:
        """As `peek`, and the answer then holds for the rest of the start."""
        source = self.peek(place.file)
        if self.journal is None or source is None or importer in self._importers.get(place, ()):
            return source
        line = json.dumps([*place, importer, source.content.decode("latin-1"), source.mode])
        os.write(self.journal, f"\n{line}\n".encode())  # the first newline ends a line that a kill tore
        return self.peek(place.file)

    def _catch_up(self) -> None:
        if self.journal is None:
            return
        offset = self._offset
        new = os.pread(self.journal, os.fstat(self.journal).st_size - offset, offset)
        whole = new[: new.rfind(b"\n") + 1]
        for line in whole.splitlines():
            with suppress(ValueError):
                folder, name, importer, content, mode = json.loads(line)
                place = Place(folder, name)
                self._pinned.setdefault(place.file, Source(content.encode("latin-1"), mode))
                self._importers.setdefault(place, set()).add(importer)
        self._offset = offset + len(whole)


class Loaded(NamedTuple):
    """What this process ran for one of its modules, and what imported it."""

    content: bytes
    importers: frozenset[str]


loaded: dict[Place, Loaded] = {}
_versions = [Version()]


def version() -> Version:
    """The one that imports go by now."""
    return _versions[-1]


def _adopt(journal: Any, stand_ins: Sources, network: dict[str, Sources]) -> None:
    _versions[:] = [own := Version(journal and journal.detach())]
    own.stand_ins = stand_ins
    own.network = network
    own.has_begun = True
    if own.journal is not None:
        os.set_inheritable(own.journal, False)
    watch_imports()


@contextmanager
def new_version() -> Iterator[None]:
    """Inside the block, each file has one content, in this process and in the children that it starts."""
    journal = linux.anonymous_memory(0)
    fcntl.fcntl(journal, fcntl.F_SETFL, os.O_APPEND)
    _versions.append(own := Version(journal))
    watch_imports()
    try:
        yield
    finally:
        _versions.remove(own)
        own.journal = None
        os.close(journal)


def is_users(module: str, file: object) -> bool:
    """Whether a module is Python source that is neither ours nor installed."""
    is_source = isinstance(file, str) and file.endswith(".py") and not file.startswith(_installed())
    return is_source and module.partition(".")[0] not in OURS and "/site-packages/" not in str(file)


@cache
def _installed() -> tuple[str, ...]:
    folders = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]
    return tuple(f"{folder}/" for folder in folders)


def find_among(places: Collection[Place], module: str, folder: str) -> ModuleSpec | None:
    """The spec of a module that would be in that folder, if the files at these places were there."""
    stem = os.path.normpath(Path(folder, module.rpartition(".")[2]).absolute())
    files = {place.file for place in places}
    if f"{stem}/__init__.py" in files:
        return spec_from_file_location(module, f"{stem}/__init__.py", submodule_search_locations=[stem])
    if f"{stem}.py" in files:
        return spec_from_file_location(module, f"{stem}.py")
    if not any(place.file.startswith(f"{stem}/") and "/" in place.name for place in places):
        return None
    without_init = ModuleSpec(module, None)
    without_init.submodule_search_locations = [stem]
    return without_init


class GoneFiles:
    """Finds a module whose file is gone, if the start has read it or the run has a copy."""

    @staticmethod
    def find_spec(module: str, path: Sequence[str] | None = None, _: object = None) -> ModuleSpec | None:
        last = module.rpartition(".")[2]
        places = [place for place in (*version().stand_ins, *version().importers) if last in place.name]
        if not places:
            return None
        folders = [*path] if path else [*sys.path, *(place.folder for place in places)]
        for count, folder in enumerate(folders, 1):
            if copy := find_among(places, module, folder):
                real = PathFinder.find_spec(module, folders[:count])
                if real is None or not real.origin:
                    return copy if copy.origin or real is None else _joined(real, copy)
                return real
        return None


def _joined(real: ModuleSpec, copy: ModuleSpec) -> ModuleSpec:
    """A package with no __init__.py has all the folders of its name."""
    folders = [*(real.submodule_search_locations or ()), *(copy.submodule_search_locations or ())]
    copy.submodule_search_locations = folders
    return copy


@cache
def watch_imports() -> None:
    """Hooks the loader of source files, since a finder would miss a file that is imported by its path."""
    plain = SourceFileLoader.get_code

    def get_code(loader: SourceFileLoader, module: str) -> CodeType | None:
        module = module or loader.name
        if not (is_users(module, loader.path) and (importers := _importers(loader.path))):
            return plain(loader, module)
        place = Place.of(module, loader.path)
        source, *_ = [version().pin(place, importer) for importer in importers]
        if source is None:
            return plain(loader, module)
        loaded[place] = Loaded(source.content, importers)
        return plain(loader, module) if _may_use_cache(loader.path, source) else compiled(loader, source)

    SourceFileLoader.get_code = get_code  # type: ignore[assignment, method-assign]
    sys.meta_path.insert(sys.meta_path.index(PathFinder), GoneFiles)


def _may_use_cache(file: str, source: Source) -> bool:
    """Python's own check of __pycache__ misses an edit that keeps a file's size and its second."""
    if Source.read(file) != source:
        return False
    cached = Path(cache_from_source(file))
    return not cached.exists() or cached.stat().st_mtime_ns > Path(file).stat().st_ctime_ns


def compiled(loader: SourceFileLoader, source: Source) -> CodeType:
    """The code of that loader's module, with this source in place of the file's."""
    file = loader.path
    if Source.read(file) != source:  # tracebacks and `inspect` must show the lines that run
        file = f"{file.removesuffix('.py')}@{zlib.crc32(source.content):08x}.py"
        lines = decode_source(source.content).splitlines(keepends=True)
        linecache.cache[file] = (len(source.content), None, lines, file)
    return loader.source_to_code(source.content, file)


def _importers(path: str) -> frozenset[str]:
    """The user's file that is importing, or "", and perhaps ENV. None of them for the script's own import."""
    frame: FrameType | None = sys._getframe(2)
    importer = ""
    while frame:
        module, file = frame.f_globals.get("__name__") or "", frame.f_globals.get("__file__")
        if module.partition(".")[0] in OURS:
            return frozenset([importer, ENV] if module.startswith(CALLERS_OF_ENVS) else [importer])
        if not importer and is_users(module, file):
            importer = Place.of(module, str(file)).file
        frame = frame.f_back
    return frozenset([importer] if version().journal is not None or not Path(path).exists() else [])
