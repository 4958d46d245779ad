"""A run's copy of the user's code, and its record of the versions that it was trained with."""

import ast
import hashlib
import json
import logging
import platform
import site
import subprocess
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict

from axiomrl.usercode.fingerprints import syntax_of
from axiomrl.usercode.importing import find_package, refresh, set_stand_in, stand_in

log = logging.getLogger(__name__)

GIT_SECONDS = 5
NOT_THE_USERS = ("axiomrl", "axiomrl_ext", "__main__")


class Kept(TypedDict):
    """The user's files of one folder, as a checkpoint lists them."""

    copy: str  # their folder in the run's code/, which is named after their content
    named: list[str]  # the files and packages that the settings name
    sha256: dict[str, str]  # by their paths in that folder


@dataclass(frozen=True)
class Snapshot:
    """The user's code as it is when a run starts."""

    kept: list[Kept] = field(default_factory=list)
    contents: dict[str, bytes] = field(default_factory=dict)  # by their paths in code/
    git: list[dict[str, Any] | None] = field(default_factory=list)  # of each folder

    def provenance(self) -> dict[str, Any]:
        """The line of provenance.jsonl for this start."""
        code = [{**kept, "git": git} for kept, git in zip(self.kept, self.git, strict=True)]
        # By their folders' names, since reading every package's metadata would slow a start.
        installed = (info.stem for place in reversed(sys.path) for info in Path(place).glob("*.dist-info"))
        packages = dict(name.partition("-")[::2] for name in installed)
        return {"code": code, "python": platform.python_version(), "packages": dict(sorted(packages.items()))}


def take_snapshot(modules: Iterable[str]) -> Snapshot:
    """Reads these files and modules, and all that they import from beside them, unless pip installed them.

    Imports then give what it has read.
    """
    by_root = defaultdict(list)
    for module in modules:
        if root := _root_of(module):
            by_root[root].append(module)
    snapshot = Snapshot()
    for root, named in by_root.items():
        contents = {str(file.relative_to(root)): file.read_bytes() for file in _with_imports(named, root)}
        hashes = {name: _hash(content) for name, content in sorted(contents.items())}
        refresh(root, hashes)
        copy = _hash(json.dumps(hashes).encode())[:8]
        tops = {module if module.endswith(".py") else module.partition(".")[0] for module in named}
        snapshot.kept.append(Kept(copy=copy, named=sorted(tops), sha256=hashes))
        snapshot.contents.update({f"{copy}/{name}": content for name, content in contents.items()})
        snapshot.git.append(_git_state(root))
    return snapshot


def recall_code(code: Iterable[Kept], copies: Path | None) -> None:
    """Has a run's `copies` stand in for what is gone, and warns of what has changed."""
    for kept in code:
        if copies is None:  # they may not run, so nothing that they name is looked up
            for where in kept["named"]:
                set_stand_in(where, None)
            continue
        copy = copies / kept["copy"]
        for where in kept["named"]:
            place = copy / Path(where).name if where.endswith(".py") else copy
            set_stand_in(where, place if copy.is_dir() else None)
        roots = {root for where in kept["named"] if (root := folder_of(where))}
        if copy in roots:
            log.info("Using the run's copy of its code, in %s.", copy)
        for root in roots:
            present = [name for name in kept["sha256"] if (root / name).is_file()]
            hashes = {name: _hash((root / name).read_bytes()) for name in present}
            refresh(root, hashes)
            edited = (name for name in present if hashes[name] != kept["sha256"][name])
            if changed := [name for name in edited if _differs(root / name, copy / name)]:
                log.warning(
                    "%s in %s changed after these weights were trained, and is used as it is now.%s",
                    ", ".join(changed),
                    root,
                    f" The code of then is in {copy}." * (copy.is_dir() and root != copy),
                )


def folder_of(where: str) -> Path | None:
    """The folder from which a file or a top-level package would be imported now."""
    if where.endswith(".py"):
        return Path(stand_in(where)).parent
    if stand_in(where) != where:
        return Path(stand_in(where))
    return place.parent if (place := find_package(where)) else None


def _root_of(module: str) -> Path | None:
    """That folder for a file or a module, if it is there and is the user's own."""
    if module.endswith(".py"):
        return folder_of(module) if Path(stand_in(module)).is_file() else None
    top = module.partition(".")[0]
    root = folder_of(top) if top.isidentifier() and top not in NOT_THE_USERS else None
    installed = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]
    installed += [place for place in sys.path if place.endswith("site-packages")]  # as a .pth file adds
    return None if root and any(map(root.is_relative_to, installed)) else root


def _with_imports(modules: list[str], root: Path) -> set[Path]:
    """The files in `root` that importing these files and modules would run."""
    waiting = [root / Path(module).name for module in modules if module.endswith(".py")]
    waiting += [file for module in modules if not module.endswith(".py") for file in _files_of(module, root)]
    found: set[Path] = set()
    while waiting:
        if (file := waiting.pop()) not in found:
            found.add(file)
            with suppress(SyntaxError):  # which its import explains better
                waiting += [other for module in _imported_by(file, root) for other in _files_of(module, root)]
    return found


def _files_of(module: str, root: Path) -> list[Path]:
    """The module's file and those of the packages above it, if it lies in that folder."""
    names = module.split(".")
    if names[0] in NOT_THE_USERS:
        return []
    places = [root.joinpath(*names[: count + 1]) for count in range(len(names))]
    return [
        file for place in places for file in (place / "__init__.py", Path(f"{place}.py")) if file.is_file()
    ]


def _imported_by(file: Path, root: Path) -> Iterator[str]:
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = file.relative_to(root).parts[: -node.level] if node.level else ()
            yield from (".".join(filter(None, [*package, node.module, alias.name])) for alias in node.names)


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _differs(file: Path, copy: Path) -> bool:
    with suppress(SyntaxError, OSError):
        return file == copy or syntax_of(file) != syntax_of(copy)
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
    is_dirty = len(lines) > len(headers)
    return {"commit": headers["branch.oid"], "branch": headers["branch.head"], "dirty": is_dirty}
