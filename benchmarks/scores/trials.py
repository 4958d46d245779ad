"""Benchmarks that train, judge the outcome in their own way, and record it once for each seed.

As in benchmarks.scores.learning, what is recorded is skipped, and a run that was cut off resumes.
"""

import json
import shlex
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tyro

from benchmarks.common import RESULTS, VENVS, WORK, axiomrl_run, provenance


@dataclass(frozen=True)
class Attempt:
    """One seed of one trial."""

    name: str
    seed: int
    work: Path
    placement: str
    venvs: Path

    def train(self, *flags: object, suffix: str = "") -> Path:
        run = self.work / f"{self.name}-{self.seed}{suffix}"
        where = shlex.split(self.placement)
        subprocess.run(axiomrl_run(*flags, "--seed", self.seed, "--run-dir", run, *where), check=True)
        return run


@dataclass(frozen=True)
class Trial:
    measure: Callable[[Attempt], dict[str, Any]]
    seeds: tuple[int, ...] = (1,)


@dataclass(frozen=True)
class Suite:
    name: str
    trials: dict[str, Trial]

    def recorded(self, trial: str) -> list[dict]:
        files = (self._file(trial, seed) for seed in self.trials[trial].seeds)
        return [json.loads(file.read_text()) for file in files if file.exists()]

    def main(self) -> None:
        tyro.cli(self._run)

    def _run(
        self,
        trials: tuple[str, ...] = (),
        /,
        seeds: tuple[int, ...] = (),
        placement: str = "",
        work: Path = WORK,
        venvs: Path = VENVS,
    ) -> None:
        """Args:
        trials: Which to run; by default all.
        seeds: Only these of their seeds.
        placement: Flags that say where to run.
        work: Where the run folders go.
        venvs: Where the peers are installed.
        """
        for name in trials or self.trials:
            for seed in self.trials[name].seeds:
                if seed in (seeds or (seed,)) and not (file := self._file(name, seed)).exists():
                    result = self.trials[name].measure(
                        Attempt(name, seed, work / self.name, placement, venvs)
                    )
                    file.parent.mkdir(parents=True, exist_ok=True)
                    file.write_text(json.dumps(provenance() | result) + "\n")

    def _file(self, trial: str, seed: int) -> Path:
        return RESULTS / self.name / f"{trial}-{seed}.json"
