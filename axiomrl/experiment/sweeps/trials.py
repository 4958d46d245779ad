"""A trial's folder: its settings, a run for each seed, and how it ended."""

import json
import sys
from dataclasses import KW_ONLY, asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from axiomrl.config.dotted import undotted, with_dotted
from axiomrl.config.parsing import as_yaml
from axiomrl.config.settings import Config
from axiomrl.experiment.preparing.merging import standalone
from axiomrl.storage.folder import RunFolder, read_json, read_lines, status_of, write_atomically

State = Literal["running", "finished", "pruned", "failed"]


@dataclass
class Trial:
    """One choice of settings, which is run for every seed. trial.json holds its fields."""

    dir: Path = field(default_factory=Path)  # not stored, so that a sweep can be moved
    _: KW_ONLY
    number: int
    params: dict[str, Any]  # the settings that vary
    state: State = "running"
    score: float | None = None
    scores: list[float] = field(default_factory=list)  # by seed
    cause: str = ""  # of a failure

    @classmethod
    def read(cls, folder: Path) -> "Trial":
        """The one in that folder."""
        return replace(read_json(folder / "trial.json", cls), dir=folder)

    @classmethod
    def all_in(cls, sweep: Path) -> list["Trial"]:
        """Those of that sweep, by their numbers."""
        trials = [cls.read(file.parent) for file in sweep.glob("trial-*/trial.json")]
        return sorted(trials, key=lambda trial: trial.number)

    @classmethod
    def open(cls, sweep: Path, number: int, params: dict[str, Any], settings: dict[str, Any]) -> "Trial":
        """The one of that number, which is made with those settings if it is new."""
        trial = cls(sweep / f"trial-{number}", number=number, params=params)
        if (trial.dir / "trial.json").exists():
            return cls.read(trial.dir)
        content = as_yaml(with_dotted(standalone(Config(**undotted(settings))), settings))
        trial.dir.mkdir(exist_ok=True)
        write_atomically(trial.settings_file, content.encode())
        trial.save()
        return trial

    @property
    def settings_file(self) -> Path:
        """The config file of its runs."""
        return self.dir / "settings.yaml"

    def save(self) -> None:
        """Writes trial.json."""
        record = {name: value for name, value in asdict(self).items() if name != "dir"}
        write_atomically(self.dir / "trial.json", json.dumps(record, indent=2).encode() + b"\n")


@dataclass(frozen=True)
class SeedRun:
    """One seed of a trial."""

    trial_dir: Path
    seed: int

    @property
    def dir(self) -> Path:
        """Its run folder."""
        return self.trial_dir / f"seed-{self.seed}"

    @property
    def log(self) -> Path:
        """The file of what it has printed."""
        return self.dir.with_suffix(".log")

    @property
    def command(self) -> list[str]:
        """Starts it, or resumes it."""
        flags = {"config": self.trial_dir / "settings.yaml", "seed": self.seed, "run-dir": self.dir}
        return [
            sys.executable,
            "-P",  # or a random.py in the working folder would be taken for the standard one
            "-m",
            "axiomrl.cli.run",
            *(f"--{name}={value}" for name, value in flags.items()),
        ]

    @property
    def has_finished(self) -> bool:
        """Whether its summary says so."""
        return status_of(RunFolder(self.dir)) == "finished"

    @property
    def reports(self) -> list[dict[str, Any]]:
        """The lines of its metrics."""
        return read_lines(RunFolder(self.dir).metrics)

    @property
    def log_size(self) -> int:
        """In bytes."""
        return self.log.stat().st_size if self.log.exists() else 0

    def failure_since(self, log_size: int) -> str:
        """The error that it has printed since its log had that size. Empty if it was only stopped."""
        lines = (
            self.log.read_bytes()[log_size:].decode(errors="replace").splitlines()
            if self.log.exists()
            else []
        )
        errors = [line.removeprefix("error: ") for line in lines if line.startswith("error: ")]
        has_raised = (
            status_of(RunFolder(self.dir)) != "interrupted" and "Traceback (most recent call last):" in lines
        )
        return errors[-1] if errors else lines[-1] if has_raised else ""
