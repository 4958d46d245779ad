"""A sweep's trials: how they are chosen, and their folders, with a run for each seed."""

import json
import sys
from dataclasses import KW_ONLY, asdict, dataclass, field, replace
from itertools import count, product
from pathlib import Path
from typing import Any, Literal, Protocol

from axiomrl.config.dotted import undotted, with_dotted
from axiomrl.config.parsing import as_yaml
from axiomrl.config.settings import Config
from axiomrl.experiment.preparing.merging import standalone
from axiomrl.experiment.sweeps.spec import Spec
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
        return replace(read_json(folder / "trial.json", cls), dir=folder)

    @classmethod
    def all_in(cls, sweep: Path) -> list["Trial"]:
        trials = [cls.read(file.parent) for file in sweep.glob("trial-*/trial.json")]
        return sorted(trials, key=lambda trial: trial.number)

    @classmethod
    def open(cls, sweep: Path, number: int, params: dict[str, Any], settings: dict[str, Any]) -> "Trial":
        """The trial of that number. A new one is made with those settings."""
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
        return self.dir / "settings.yaml"

    def save(self) -> None:
        record = {name: value for name, value in asdict(self).items() if name != "dir"}
        write_atomically(self.dir / "trial.json", json.dumps(record, indent=2).encode() + b"\n")


@dataclass(frozen=True)
class SeedRun:
    """One seed of a trial."""

    trial_dir: Path
    seed: int

    @property
    def dir(self) -> Path:
        return self.trial_dir / f"seed-{self.seed}"

    @property
    def log(self) -> Path:
        """The file of what it has printed."""
        return self.dir.with_suffix(".log")

    @property
    def command(self) -> list[str]:
        """The command that starts or resumes the run."""
        flags = {"config": self.trial_dir / "settings.yaml", "seed": self.seed, "run-dir": self.dir}
        # Without -P, a random.py in the working folder would be taken for the standard one.
        program = [sys.executable, "-P", "-m", "axiomrl.cli.run"]
        return program + [f"--{name}={value}" for name, value in flags.items()]

    @property
    def has_finished(self) -> bool:
        return status_of(RunFolder(self.dir)) == "finished"

    @property
    def reports(self) -> list[dict[str, Any]]:
        return read_lines(RunFolder(self.dir).metrics)

    @property
    def log_size(self) -> int:
        return self.log.stat().st_size if self.log.exists() else 0

    def failure_since(self, log_size: int) -> str:
        """The error that it has printed since its log had that size. Empty if it was only stopped."""
        printed = self.log.read_bytes()[log_size:] if self.log.exists() else b""
        lines = printed.decode(errors="replace").splitlines()
        if errors := [line for line in lines if line.startswith("error: ")]:
            return errors[-1].removeprefix("error: ")
        was_stopped = status_of(RunFolder(self.dir)) == "interrupted"
        return lines[-1] if "Traceback (most recent call last):" in lines and not was_stopped else ""


class Strategy(Protocol):
    """Chooses a sweep's trials: a grid, or a search."""

    def ask(self) -> tuple[int, dict[str, Any]] | None:
        """The number and the params of the next trial, or None after the last. Unfinished ones come first."""

    def prunes(self, trial: Trial) -> bool:
        """Whether a running trial is too poor to go on."""
        return False

    def tell(self, trial: Trial) -> None:
        """Takes the outcome of a trial that has ended."""
        return


class Grid(Strategy):
    """A trial is known by its params, so that values can be added to a grid that has been run."""

    def __init__(self, spec: Spec, folder: Path) -> None:
        self._earlier = Trial.all_in(folder)
        self._numbers = count(max((trial.number + 1 for trial in self._earlier), default=0))
        axes = spec.points
        self._points = (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))

    def ask(self) -> tuple[int, dict[str, Any]] | None:
        if (params := next(self._points, None)) is None:
            return None
        known = [trial.number for trial in self._earlier if trial.params == params]
        return known[0] if known else next(self._numbers), params
