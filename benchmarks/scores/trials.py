"""Trials: benchmarks that train, judge the outcome, and record it once for each seed.

A recorded seed is skipped, and a run that was cut off resumes. To measure a seed again, delete its file in
benchmarks/results and its run folder.
"""

import json
import shlex
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import tyro

import axiomrl
from benchmarks.common import RESULTS, VENVS, WORK, axiomrl_run, chosen, provenance, read_summary

SEEDS = (1, 2, 3)  # presets are tuned on seeds from 100 up
FRESH_SEEDS = (11, 12, 13)  # for a trial whose budget was chosen by looking at SEEDS
STAND_INS = ("Undeclared", "NoFinal", "OlderNames")  # the simulators of tests/simulators.py


@dataclass(frozen=True)
class Attempt:
    """One seed of one trial."""

    name: str
    seed: int
    work: Path
    placement: str
    venvs: Path

    def folder(self, suffix: str = "") -> Path:
        return self.work / f"{self.name}-{self.seed}{suffix}"

    def command(self, *flags: object, suffix: str = "") -> list[str]:
        where = shlex.split(self.placement)
        return axiomrl_run(*flags, "--seed", self.seed, "--run-dir", self.folder(suffix), *where)

    def train(self, *flags: object, suffix: str = "") -> Path:
        subprocess.run(self.command(*flags, suffix=suffix), check=True)
        return self.folder(suffix)

    def teacher(self, name: str, *flags: object) -> Path:
        """Trains one teacher for all the seeds that are reported, and one for each hundred above them."""
        return replace(self, name=name, seed=max(1, self.seed // 100 * 100)).train(*flags)


@dataclass(frozen=True)
class Trial:
    measure: Callable[[Attempt], dict[str, Any]]
    seeds: tuple[int, ...] = SEEDS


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
        trials: tuple[str, ...] = ("*",),
        /,
        seeds: tuple[int, ...] = (),
        placement: str = "",
        work: Path = WORK,
        venvs: Path = VENVS,
    ) -> None:
        """Args:
        trials: Which trials to run, as names or patterns.
        seeds: Only these of their seeds.
        placement: Flags that say where to run.
        work: Where the run folders go.
        venvs: Where the peers are installed.
        """
        for name in chosen(trials, self.trials):
            for seed in self.trials[name].seeds:
                if seed in (seeds or (seed,)) and not (file := self._file(name, seed)).exists():
                    result = self.trials[name].measure(
                        Attempt(name, seed, work / self.name, placement, venvs)
                    )
                    file.parent.mkdir(parents=True, exist_ok=True)
                    file.write_text(json.dumps(provenance() | result) + "\n")

    def _file(self, trial: str, seed: int) -> Path:
        return RESULTS / self.name / f"{trial}-{seed}.json"


def scored(run: Path, episodes: int = 100) -> dict[str, Any]:
    result, summary = axiomrl.evaluate(run, episodes), read_summary(run)
    success = {"success": result["info/is_success"]} if "info/is_success" in result else {}
    return {
        "greedy": result["mean_return"],
        "training": summary["episode_return"],
        "steps": summary["steps"],
        "seconds": summary["seconds"],
        **success,
    }


def score(
    env: str, algo: str, steps: float, *flags: object, episodes: int = 100, seeds: tuple[int, ...] = SEEDS
) -> Trial:
    """The trial that trains with those settings and evaluates the last policy."""

    def measure(attempt: Attempt) -> dict[str, Any]:
        return scored(attempt.train("--env", env, "--algo", algo, "--total-steps", steps, *flags), episodes)

    return Trial(measure, seeds)


def milestones(run: Path) -> list[Path]:
    return sorted(run.glob("checkpoints/milestone-*.pt"), key=lambda file: int(file.stem.split("-")[1]))
