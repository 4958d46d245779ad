"""A run's folder: its files, its lock, and writes that a kill cannot tear."""

import fcntl
import json
import logging
import math
import os
import re
import secrets
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from axiomrl.config.types import expanded
from axiomrl.errors import SettingsError
from axiomrl.usercode.loading import Source
from axiomrl.usercode.snapshot import Snapshot

log = logging.getLogger(__name__)

Stored = TypeVar("Stored")
RUNS = Path("runs")


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = expanded(path).absolute()
        self.config = self.path / "config.yaml"
        self.metrics = self.path / "metrics.jsonl"
        self.summary = self.path / "summary.json"
        self.profile = self.path / "profile.json"
        self.evaluations = self.path / "evaluations.jsonl"
        self.changes = self.path / "changes.jsonl"
        self.code = self.path / "code.json"
        self.kept_code = self.path / "code"
        self.provenance = self.path / "provenance.jsonl"
        self.population = self.path / "population.json"
        self.replay = self.path / "replay"
        self.unevaluated = self.path / "unevaluated"
        self.unfilmed = self.path / "unfilmed"
        self.videos = self.path / "videos"
        self.discarded = self.path / "discarded"
        self.checkpoints = self.path / "checkpoints"

    def refuse_others_files(self) -> None:
        """Raises SettingsError if a new run would overwrite anything but the summary of a failed start."""
        if (self.path / "sweep.json").exists():
            raise SettingsError(f"{self.path} is a sweep; choose another --run-dir")
        files = [self.metrics, self.config, self.profile, self.evaluations, self.changes, self.code]
        files += [self.provenance, self.population, *self.checkpoints.glob("best*.pt")]
        files += [*self.replay.glob("*"), *self.unevaluated.glob("*"), *self.unfilmed.glob("*")]
        files += self.videos.glob("step-*.gif")
        if status_of(self) != "failed":
            files.append(self.summary)
        for file in filter(Path.exists, files):
            raise SettingsError(
                f"{self.path} holds {file.relative_to(self.path)} but no checkpoint to resume from, "
                "and a new run would overwrite it; choose another --run-dir"
            )

    def keep_code(self, snapshot: Snapshot, provenance: dict[str, Any]) -> None:
        """Writes the copies, and adds a line to provenance.jsonl if anything differs from its last."""
        for name, source in snapshot.contents.items():
            if not (copy := Source.read(file := self.kept_code / name)) or copy.content != source.content:
                file.parent.mkdir(parents=True, exist_ok=True)
                with writing_atomically(file) as draft:
                    draft.unlink(missing_ok=True)
                    draft.touch(source.mode | 0o600)
                    draft.write_bytes(source.content)
        earlier = self.provenance.read_bytes() if self.provenance.exists() else b""
        if not earlier.endswith(line := json.dumps(provenance).encode() + b"\n"):
            write_atomically(self.provenance, earlier + line)

    def keep_discarded(self, file: Path, lines: bytes) -> None:
        """Keeps a copy of lines that are about to be cut from one of the run's files."""
        if lines:
            self.discarded.mkdir(exist_ok=True)
            with (self.discarded / file.name).open("ab") as copy:
                copy.write(lines.removesuffix(b"\n") + b"\n")

    def rewrite_lines(self, file: Path, lines: list[dict[str, Any]]) -> None:
        """Replaces one of the run's JSON-lines files, and keeps a copy of the lines that it loses."""
        kept = set(map(json.dumps, lines))
        earlier = file.read_bytes().splitlines() if file.exists() else []
        self.keep_discarded(file, b"\n".join(line for line in earlier if line.decode("latin") not in kept))
        write_lines(file, lines)

    def hide_like(self, source: str | Path) -> None:
        """Closes the folder to the group, or to others, if they cannot read that file of settings."""
        with suppress(OSError, SettingsError):  # a preset or hf://NAME is no file; some disks have no modes
            readers = expanded(source).stat().st_mode
            closed = sum(who for who in (stat.S_IRWXG, stat.S_IRWXO) if not readers & who & 0o444)
            self.path.chmod(self.path.stat().st_mode & ~closed)

    @property
    def is_run(self) -> bool:
        """Whether a run has begun in it."""
        return self.config.is_file() and (self.checkpoints.is_dir() or self.metrics.is_file())

    @classmethod
    def new(cls, env: str, algo: str) -> "RunFolder":
        """Makes a folder under runs/ that no other run has."""
        env_name = re.sub(r"[^\w.-]+", "-", env.rpartition(":")[2])
        name = f"{env_name}-{algo}-{time.strftime('%Y%m%d-%H%M%S')}"
        for attempt in count(1):
            folder = cls(RUNS / (name if attempt == 1 else f"{name}-{attempt}"))
            with folder._refusing_os_errors():
                RUNS.mkdir(exist_ok=True)
                with suppress(FileExistsError):
                    folder.path.mkdir()
                    break
        return folder

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Makes the folder, and holds it against other runs. The kernel lets go if this process dies."""
        with self._refusing_os_errors():
            self.path.mkdir(parents=True, exist_ok=True)
            lock = (self.path / ".lock").open("a")
        with lock:
            try:
                fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):
                raise SettingsError(
                    f"another run is still using {self.path}; stop it, or choose another --run-dir"
                ) from None
            except OSError as error:
                warning = "Cannot lock %s (%s), so take care to start no second run there."
                log.warning(warning, self.path, error.strerror)
            yield

    @contextmanager
    def _refusing_os_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise SettingsError(
                f"cannot keep a run in {self.path}: {error.strerror}; choose another --run-dir"
            ) from None


def status_of(folder: RunFolder) -> str:
    """The status in its summary.json. Empty if that file is missing, damaged or another program's."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        summary = json.loads(folder.summary.read_bytes())
        return summary["status"] if "format_version" in summary else ""
    return ""


def queued_checkpoints(folder: Path) -> list[Path]:
    """The checkpoints that wait in a folder, each named by its steps, the oldest first."""
    files = (file for file in folder.glob("*.pt") if file.stem.isdigit())
    return sorted(files, key=lambda file: int(file.stem))


def read_json(file: Path, kind: type[Stored]) -> Stored:
    """Raises SettingsError if the file does not hold a value of that type."""
    try:
        return TypeAdapter(kind).validate_json(file.read_bytes())
    except ValidationError as error:
        problem = error.errors()[0]
        cause = ": ".join([*map(str, problem["loc"]), problem["msg"]])
        raise SettingsError(f"{file} is damaged ({cause}); mend or remove it") from None


def parsed_line(line: bytes) -> dict[str, Any] | None:
    """A line of one of our JSON-lines files, or None if it is torn or damaged."""
    with suppress(ValueError, LookupError, TypeError):
        parsed = json.loads(line)
        return parsed if math.isfinite(parsed["steps"]) else None
    return None


def read_lines(file: Path) -> list[dict[str, Any]]:
    """The whole lines of a JSON-lines file, which may be missing, still growing, or torn by a kill."""
    return list(filter(None, map(parsed_line, file.read_bytes().splitlines() if file.exists() else [])))


def write_lines(file: Path, lines: list[dict[str, Any]]) -> None:
    write_atomically(file, "".join(json.dumps(line) + "\n" for line in lines).encode())


@contextmanager
def writing_atomically(path: Path, tag: str = "") -> Iterator[Path]:
    """Gives a draft to write to. `path` then holds either its old content or all of the new.

    Numbered files share one draft, so that kills leave no pile behind. A `tag` keeps two writers apart.
    """
    draft = path.with_stem(f".partial-{tag}" + re.sub(r"\d", "", path.stem))
    try:
        yield draft
        with draft.open("rb") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    with writing_atomically(path) as draft:
        draft.write_bytes(content)


@contextmanager
def replacing(output: Path) -> Iterator[Path]:
    """`writing_atomically` for a file that the user named: it makes the folder, and raises SettingsError."""
    output = expanded(output).absolute()
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        with writing_atomically(output, secrets.token_hex(4)) as draft:
            yield draft
    except OSError as error:
        raise SettingsError(f"cannot write {output}: {error.strerror or error}") from None
