"""A run's copy of the user's code, and its record of the versions that it was trained with."""

import ast
import hashlib
import json
import logging
import platform
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

from axiomrl.config.settings import Config
from axiomrl.storage.folder import RunFolder, read_lines, write_atomically, write_lines
from axiomrl.usercode.files import named_code
from axiomrl.usercode.importing import find_package, refresh, set_stand_in, stand_in

log = logging.getLogger(__name__)

GIT_SECONDS = 5


class Kept(TypedDict):
    """The user's files of one folder, as a checkpoint lists them."""

    copy: str  # their folder in the run's code/, which is named after their content
    named: list[str]  # the files and packages that the settings name
    sha256: dict[str, str]  # by their paths in that folder


class Snapshot(NamedTuple):
    """The user's code as it is when a run starts."""

    kept: tuple[Kept, ...] = ()
    contents: tuple[tuple[str, bytes], ...] = ()  # by their paths in code/
    git: tuple[dict[str, Any] | None, ...] = ()  # of each folder


def snapshot_of(config: Config) -> Snapshot:
    """Reads the files that those settings name, and all that they import from beside them.

    Imports then give what it has read.
    """
    named, snapshot = list(named_code(config)), Snapshot()
    for root in dict.fromkeys(each.root for each in named):
        own = [each for each in named if each.root == root]
        files = {
            str(file.relative_to(root)): file.read_bytes() for each in own for file in sorted(each.files)
        }
        hashes = {name: hashlib.sha256(content).hexdigest() for name, content in sorted(files.items())}
        refresh(root, hashes)
        copy = hashlib.sha256(json.dumps(hashes).encode()).hexdigest()[:8]
        snapshot = Snapshot(
            (*snapshot.kept, Kept(copy=copy, named=sorted({each.where for each in own}), sha256=hashes)),
            (*snapshot.contents, *((f"{copy}/{name}", content) for name, content in files.items())),
            (*snapshot.git, _git_state(root)),
        )
    return snapshot


def keep_code(snapshot: Snapshot, folder: RunFolder) -> None:
    """Writes the copies, and adds a line to provenance.jsonl if anything differs from the last start."""
    for name, content in snapshot.contents:
        if not (file := folder.kept_code / name).exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(file, content)
    code = [{**kept, "git": git} for kept, git in zip(snapshot.kept, snapshot.git, strict=True)]
    # By their folders' names, since reading every package's metadata would add a noticeable time to a start.
    installed = (each.stem for place in reversed(sys.path) for each in Path(place).glob("*.dist-info"))
    packages = dict(each.partition("-")[::2] for each in installed)
    line = {"code": code, "python": platform.python_version(), "packages": dict(sorted(packages.items()))}
    if (lines := read_lines(folder.provenance))[-1:] != [line]:
        write_lines(folder.provenance, [*lines, line])


def recall_code(code: tuple[Kept, ...], folder: RunFolder, no_code: bool = False) -> None:
    """Has the run's copies stand in for what is gone, unless `no_code`, and warns of what has changed."""
    for kept in code:
        copy, roots = folder.kept_code / kept["copy"], set()
        for where in kept["named"]:
            is_file = where.endswith(".py")
            set_stand_in(
                where, None if no_code or not copy.is_dir() else copy / Path(where).name if is_file else copy
            )
            if stand_in(where) != where:
                roots.add(copy)
            elif place := Path(where) if is_file else find_package(where):
                roots.add(place.parent)
        if copy in roots:
            log.info("Using the run's copy of its code, in %s.", copy)
        for root in roots:
            hashes = {name: _hash(root / name) for name in kept["sha256"] if (root / name).is_file()}
            refresh(root, hashes)
            edited = (name for name, mark in hashes.items() if mark != kept["sha256"][name])
            if changed := [name for name in edited if _differs(root / name, copy / name)]:
                log.warning(
                    "%s in %s changed after these weights were trained, and is used as it is now.%s",
                    ", ".join(changed),
                    root,
                    f" The code of then is in {copy}." * (copy.is_dir() and root != copy),
                )


def _hash(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


def _differs(file: Path, copy: Path) -> bool:
    """Comments and layout do not count."""
    with suppress(SyntaxError, OSError):
        return file == copy or ast.dump(ast.parse(file.read_bytes())) != ast.dump(
            ast.parse(copy.read_bytes())
        )
    return True


def _git_state(root: Path) -> dict[str, Any] | None:
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "--untracked-files=no"]
    try:
        done = subprocess.run(
            command, cwd=root, capture_output=True, check=True, timeout=GIT_SECONDS, errors="replace"
        )
    except (OSError, subprocess.SubprocessError):
        return None
    lines = done.stdout.splitlines()
    headers = dict(line[2:].split(" ", 1) for line in lines if line.startswith("# "))
    return {
        "commit": headers["branch.oid"],
        "branch": headers["branch.head"],
        "dirty": len(lines) > len(headers),
    }
