"""A run's folder: its files, its lock, and writes that a kill cannot tear."""

import fcntl
import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

from axiomrl.errors import SettingsError

FORMAT_VERSION = 4
RUNS = Path("runs")


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().absolute()
        self.config = self.path / "config.yaml"
        self.metrics = self.path / "metrics.jsonl"
        self.summary = self.path / "summary.json"
        self.profile = self.path / "profile.json"
        self.evaluations = self.path / "evaluations.jsonl"
        self.population = self.path / "population.json"
        self.replay = self.path / "replay"
        self.unevaluated = self.path / "unevaluated"
        self.checkpoints = self.path / "checkpoints"

    @property
    def is_run(self) -> bool:
        return self.config.is_file() and (self.checkpoints.is_dir() or self.metrics.is_file())

    @classmethod
    def new(cls, env: str, algo: str) -> "RunFolder":
        """Makes a folder under runs/ that no other run has."""
        env_name = re.sub(r"[^\w.-]+", "-", env.rpartition(":")[2])
        name = f"{env_name}-{algo}-{time.strftime('%Y%m%d-%H%M%S')}"
        for attempt in count(1):
            folder = cls(RUNS / (name if attempt == 1 else f"{name}-{attempt}"))
            with folder._explaining():
                RUNS.mkdir(exist_ok=True)
                with suppress(FileExistsError):
                    folder.path.mkdir()
                    break
        return folder

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Makes the folder, and holds it against other runs. The kernel lets go if this process dies."""
        with self._explaining():
            self.path.mkdir(parents=True, exist_ok=True)
            lock = (self.path / ".lock").open("w")
        with lock:
            try:
                fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):
                raise SettingsError(
                    f"another run is still using {self.path}; stop it, or choose another --run-dir"
                ) from None
            yield

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise SettingsError(
                f"cannot keep a run in {self.path}: {error.strerror}; choose another --run-dir"
            ) from None


def read_lines(file: Path) -> list[dict[str, Any]]:
    """The whole lines of a JSON-lines file, which may be missing, still growing, or torn by a kill."""
    lines = []
    for line in file.read_bytes().splitlines() if file.exists() else []:
        with suppress(ValueError):
            lines.append(json.loads(line))
    return lines


@contextmanager
def replacing(output: Path) -> Iterator[Path]:
    """A file of the same name to write to, which takes the place of `output` only if the block succeeds."""
    output = output.expanduser().absolute()
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".partial-", dir=output.parent) as folder:
            yield (draft := Path(folder) / output.name)
            draft.replace(output)
    except OSError as error:
        raise SettingsError(f"cannot write {output}: {error.strerror or error}") from None


def write_atomically(path: Path, content: bytes) -> None:
    with writing_atomically(path) as file:
        file.write(content)


@contextmanager
def writing_atomically(path: Path) -> Iterator[BinaryIO]:
    """Whatever happens, `path` then holds either what it held before or all that was written."""
    partial = path.with_name(".partial")  # one name, so that kills leave no pile behind
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
