"""A stored run's code beside today's: what was edited, what stands in, and what builds a network."""

import logging
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from axiomrl.errors import SettingsError
from axiomrl.usercode.fingerprints import mark_of_source
from axiomrl.usercode.import_graph import in_this_process
from axiomrl.usercode.importing import module_name
from axiomrl.usercode.loading import Place, Source, Sources, loaded, version, watch_imports
from axiomrl.usercode.namespaces import Namespace
from axiomrl.usercode.search_path import folder_of, is_in, refresh
from axiomrl.usercode.snapshot import NETWORK, Kept, RunCode, sha256

log = logging.getLogger(__name__)

# The settings whose files may be older than the others'.
OF_NETWORKS = ("encoder", "critic_encoder", "rnn", "head", NETWORK)
Named = Mapping[str, Sequence[str]]  # the files and modules that each setting names today


@dataclass(frozen=True)
class StoredCode:
    """What a checkpoint lists. With no `copies` the run is not trusted, and its folders are not read."""

    kept: Sequence[Kept]
    copies: Path | None

    def stand_in(self, settings: Collection[str] | None = None) -> None:
        """From now on, the copy of those settings' code, by default of all, stands in for what is gone."""
        entries = [kept for kept in self.kept if settings is None or kept["setting"] in settings]
        own = version()
        sources = {
            Place(self._home(kept), name): source
            for kept in sorted(entries, key=lambda kept: kept["setting"] not in OF_NETWORKS)
            for name in kept["sha256"]
            if (source := self.copy_of(kept, name))
        }
        watch_imports()
        if own.has_begun:  # a callback has opened another run
            own.stand_ins = sources | own.stand_ins
            return
        own.stand_ins = sources
        refresh(where for kept in entries for where in kept["named"])
        if any(not Path(place.file).exists() for place in sources):
            log.info("Using the run's copy of its code, in %s, for the files that are gone.", self.copies)

    def edited(self, named: Named, now: Mapping[str, Sources] = {}) -> dict[str, dict[str, tuple[str, str]]]:
        """For each of those settings, the files that do something else today, with their old and new marks.

        `now` is what the settings have loaded, if they have.
        """
        found: dict[str, dict[str, tuple[str, str]]] = {}
        for kept, name, place in self._files(named, now):
            source = version().peek(place.file)
            if source and not self._is_same(kept, name, source.content):
                marks = self._mark(kept, name), mark_of_source(source.content)
                found.setdefault(kept["setting"], {})[name] = marks
        return found

    def carry_on(self, code: RunCode) -> None:
        """Keeps in an unedited setting's code what the run loaded only on its way, as in a step."""
        edited = self.edited(code.named, now := code.sources())
        in_use = {place.folder for sources in now.values() for place in sources}
        for kept, _, place in self._files(code.named, now):
            if not (self.copies or place.folder in in_use):  # somebody else's list cannot add a folder
                continue
            if kept["setting"] not in edited and {*map(_last, kept["named"])} <= _tops(code, kept["setting"]):
                code.carried.setdefault(kept["setting"], set()).add(place)

    def network(self, named: Named) -> dict[str, Sources]:
        """The files that the network of those settings was trained with, or none if today's will do."""
        has_older = any(kept["setting"] == NETWORK for kept in self.kept)
        named = {NETWORK if name == "algo" and has_older else name: paths for name, paths in named.items()}
        files = [
            (kept, name, Place(self._folder_today(kept, named) or self._home(kept), name))
            for kept in self.kept
            if kept["setting"] in named
            for name in kept["sha256"]
        ]
        if not (self._differ(files) if self.copies else self.edited(named)):
            return {}
        found: dict[str, Sources] = {}
        for kept, name, place in files:
            setting = NETWORK if kept["setting"] == "algo" else kept["setting"]
            found.setdefault(setting, {})[place] = self._as_trained(kept, name, place)
        return found

    def _as_trained(self, kept: Kept, name: str, place: Place) -> Source:
        if source := self.copy_of(kept, name):
            return source
        today = version().peek(place.file) if self.copies else None
        if today and self._is_same(kept, name, today.content):
            return today
        raise SettingsError(
            f"the code of the run's network ({place.file}) has changed since its weights were trained, and "
            + (
                f"its copy is missing from {self.copies}. Put either back."
                if self.copies
                else "its own copy may not run. Put the code back, or give --trust-code."
            )
        )

    def _differ(self, files: list[tuple[Kept, str, Place]]) -> bool:
        """Whether a plain import might give other code, also because a module of that name is loaded."""
        present = in_this_process()
        for kept, name, place in files:
            running = [loaded[place].content] if place in loaded else []
            today, top = version().peek(place.file), place.module.partition(".")[0]
            if (
                today is None
                or not all(self._is_same(kept, name, content) for content in (today.content, *running))
                or present.get(place.module, place) != place
                or (top in kept["named"] and _folder_of_module(top) != place.folder)
            ):
                return True
        return False

    def _files(self, named: Named, now: Mapping[str, Sources]) -> Iterator[tuple[Kept, str, Place]]:
        """Each listed file of those settings, with the place that it has today."""
        for kept in (kept for kept in self.kept if kept["setting"] in named):
            folder = self._folder_today(kept, named) or (self._home(kept) if self.copies else "")
            places = now.get(kept["setting"], {})
            for name in kept["sha256"]:
                alike = [place for place in places if place.name == name]
                if alike and Place(folder, name) not in places:
                    yield kept, name, alike[0]
                # A list with no marks may hold the files of other settings too.
                elif folder and _is_inside(name) and (alike or kept["marks"] or not now):
                    yield kept, name, Place(folder, name)

    def _folder_today(self, kept: Kept, named: Named) -> str | None:
        """Where the setting finds those files now, as after a move."""
        paths = named[kept["setting"]]
        for where in sorted(paths, key=lambda where: where not in kept["named"]):
            top = where.partition(".")[0]
            if where.endswith(".py") and _last(where) in map(_last, kept["named"]):
                return str(Path(where).parent)
            if not where.endswith(".py") and top in kept["named"]:
                return _folder_of_module(top)
        return None

    def _home(self, kept: Kept) -> str:
        return kept["folder"] or f"{self.copies}/{kept['copy']}"

    def copy_of(self, kept: Kept, name: str) -> Source | None:
        """The run's copy of a listed file, unless it is missing, was edited, or would lie outside code/."""
        path = f"{kept['copy']}/{name}"
        is_inside = _is_inside(name) and _is_inside(path)
        source = Source.read(self.copies / path) if self.copies and is_inside else None
        return source if source and sha256(source.content) == kept["sha256"][name] else None

    def _mark(self, kept: Kept, name: str) -> str:
        if name in kept["marks"]:
            return kept["marks"][name]
        return (
            mark_of_source(copy.content) if (copy := self.copy_of(kept, name)) else kept["sha256"][name][:8]
        )

    def _is_same(self, kept: Kept, name: str, content: bytes) -> bool:
        return sha256(content) == kept["sha256"][name] or mark_of_source(content) == self._mark(kept, name)


@contextmanager
def building_from(network: Mapping[str, Sources]) -> Iterator[None]:
    """Imports inside the block give these files, whatever today's hold and whatever is loaded."""
    copies = {place: source for sources in network.values() for place, source in sources.items()}
    if not copies:
        yield
        return
    folders = {place.module.partition(".")[0]: place.folder for place in copies}
    folders |= {module_name(Path(place.file)): place.folder for place in copies}
    path = list(sys.path)
    registry = getattr(sys.modules.get("gymnasium"), "registry", {})  # in which the files may enter old envs
    registered = dict(registry)
    try:
        with Namespace(folders, copies).entering():
            yield
    finally:
        sys.path[:] = path
        registry.update(registered)


def _folder_of_module(top: str) -> str | None:
    return str(Path.cwd()) if is_in(Path.cwd(), top) else folder_of(top)


def _tops(code: RunCode, setting: str) -> set[str]:
    named: Iterable[str] = code.named[setting]
    return {_last(where) if where.endswith(".py") else where.partition(".")[0] for where in named}


def _last(where: str) -> str:
    return Path(where).name


def _is_inside(name: str) -> bool:
    return name.endswith(".py") and not name.startswith("/") and ".." not in name.split("/")
