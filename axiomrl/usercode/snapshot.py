"""The code of one start: what each setting really loaded, and the versions that it was trained with."""

import hashlib
import json
import pickletools
import platform
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict

from axiomrl.usercode.fingerprints import mark_of_source
from axiomrl.usercode.import_graph import ImportGraph, in_this_process
from axiomrl.usercode.loading import ENV, Loaded, Place, Source, Sources, loaded, version
from axiomrl.usercode.objects import PickledObject

GIT_SECONDS = 5
NETWORK = "network"  # stands for `algo` where an algorithm's own network is older than the rest of its code


class Kept(TypedDict):
    """The files that one setting loaded from one folder, as a checkpoint lists them."""

    setting: str
    folder: str
    copy: str  # their folder in the run's code/, which is named after their content
    named: list[str]  # the files and packages of that folder that the setting names
    sha256: dict[str, str]  # by their paths in that folder
    marks: dict[str, str]  # the same, for what they do


@dataclass(frozen=True)
class Snapshot:
    """The user's code that has been loaded so far."""

    kept: tuple[Kept, ...] = ()
    contents: dict[str, Source] = field(default_factory=dict)  # by their paths in code/


@dataclass(frozen=True)
class RunCode:
    """Says which setting each loaded file belongs to. It works in any process of the start."""

    named: dict[str, list[str]] = field(default_factory=dict)  # by setting: files, modules and objects
    # By setting: what an earlier start loaded on its way, and this one may yet.
    carried: dict[str, set[Place]] = field(default_factory=dict)
    _contents: dict[str, Source] = field(default_factory=dict)  # of every snapshot so far
    _git: dict[str, dict[str, Any] | None] = field(default_factory=dict)

    def sources(self) -> dict[str, Sources]:
        """The files of each setting. From now on, the start reads each as it is here."""
        own = version()
        present = set(in_this_process().values())
        importers = {place: set(loaded[place].importers if place in loaded else ()) for place in present}
        for place, files in own.importers.items():
            importers.setdefault(place, set()).update(files)

        def read(place: Place) -> bytes:
            source = own.pin(place)
            if source and place in present:  # the script may have imported it, and an edit must be noticed
                loaded.setdefault(place, Loaded(source.content, frozenset()))
            return source.content if source else b""

        graph = ImportGraph(importers, read)
        found = {
            setting: graph.reach([*_starts(named, graph), *self.carried.get(setting, ())])
            for setting, named in self.named.items()
            if setting not in own.network
        }
        evaluated = {place for setting in found if setting.startswith("eval_") for place in found[setting]}
        for_envs = {place for place, files in own.importers.items() if ENV in files}
        found["env"] = found.get("env", set()) | graph.reach(
            for_envs - evaluated - found.get("wrappers", set())
        )
        return own.network | {
            setting: {place: source for place in sorted(places) if (source := own.pin(place))}
            for setting, places in found.items()
        }

    def snapshot(self) -> Snapshot:
        """What a checkpoint that is saved now must keep."""
        kept = []
        for setting, sources in self.sources().items():
            by_folder: dict[str, dict[str, Source]] = defaultdict(dict)
            for place, source in sources.items():
                by_folder[place.folder][place.name] = source
            for folder, files in by_folder.items():
                hashes = {name: sha256(source.content) for name, source in files.items()}
                marks = {name: mark_of_source(source.content) for name, source in files.items()}
                copy = sha256(json.dumps(hashes).encode())[:8]
                named = _named_in(
                    folder, files, self.named.get("algo" if setting == NETWORK else setting, [])
                )
                kept.append(
                    Kept(setting=setting, folder=folder, copy=copy, named=named, sha256=hashes, marks=marks)
                )
                self._contents.update({f"{copy}/{name}": source for name, source in files.items()})
        return Snapshot(tuple(kept), self._contents)

    def provenance(self, snapshot: Snapshot, fingerprints: dict[str, str]) -> dict[str, Any]:
        """The line of provenance.jsonl for this start."""
        for folder in {kept["folder"] for kept in snapshot.kept} - self._git.keys():
            self._git[folder] = _git_state(folder)
        # By their folders' names, since reading every package's metadata would slow a start.
        installed = (info.stem for place in reversed(sys.path) for info in Path(place).glob("*.dist-info"))
        packages = dict(name.partition("-")[::2] for name in installed)
        return {
            "code": [{**kept, "git": self._git[kept["folder"]]} for kept in snapshot.kept],
            "fingerprints": fingerprints,
            "python": platform.python_version(),
            "packages": dict(sorted(packages.items())),
        }


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _starts(named: list[str], graph: ImportGraph) -> Iterator[Place]:
    for where in named:
        if isinstance(where, PickledObject):  # its pickle has the name of each module that it imports
            words = {word for _, word, _ in pickletools.genops(where.pickled) if isinstance(word, str)}
            yield from (place for word in words for place in graph.named(word))
        elif where.endswith(".py"):
            yield Place.of("", where)
        else:
            yield from graph.named(where)


def _named_in(folder: str, files: dict[str, Source], named: list[str]) -> list[str]:
    places = [Place(folder, name) for name in files]
    known = {place.file for place in places} | {place.module.partition(".")[0] for place in places}
    return sorted(known & {where if where.endswith(".py") else where.partition(".")[0] for where in named})


def _git_state(root: str) -> dict[str, Any] | None:
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "--untracked-files=no"]
    try:
        done = subprocess.run(
            command, cwd=root, capture_output=True, check=True, timeout=GIT_SECONDS, errors="replace"
        )
    except (OSError, subprocess.SubprocessError):
        return None
    lines = done.stdout.splitlines()
    headers = dict(line[2:].split(" ", 1) for line in lines if line.startswith("# "))
    is_dirty = len(lines) > len(headers)
    return {"commit": headers["branch.oid"], "branch": headers["branch.head"], "dirty": is_dirty}
