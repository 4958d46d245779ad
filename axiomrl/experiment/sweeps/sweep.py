"""Runs a sweep's trials side by side. All that it knows is on disk, so a second start goes on from there."""

import json
import logging
import math
import time
from contextlib import closing
from pathlib import Path
from statistics import fmean

from axiomrl.config.extras import load_feature
from axiomrl.errors import RunError, SettingsError
from axiomrl.experiment.sweeps.grid import Grid, Strategy
from axiomrl.experiment.sweeps.launcher import Launcher, LocalLauncher
from axiomrl.experiment.sweeps.spec import Spec
from axiomrl.experiment.sweeps.trials import SeedRun, State, Trial
from axiomrl.storage.curves import points
from axiomrl.storage.folder import FORMAT_VERSION, RunFolder, write_atomically

log = logging.getLogger(__name__)

POLL_SECONDS = 0.25
FIXED = {"settings", "seeds", "metric", "minimize"}  # or scores would not compare


def sweep(spec: Spec) -> list[Trial]:
    """Returns every trial, the best first, and writes the best one's settings to best.yaml."""
    search = load_feature("optuna") if spec.search else None
    folder = RunFolder(spec.dir)
    trials = spec.trials if search else math.prod(map(len, spec.grid.values()))
    launcher: Launcher = (
        LocalLauncher(spec, trials * len(spec.seeds))
        if spec.submitit is None
        else load_feature("submitit")(spec)
    )
    with folder.locked(), closing(launcher):
        _record_or_check(spec, folder)
        log.info(
            "Sweeping %d trials of %d seeds in %s, %d runs at a time.",
            trials,
            len(spec.seeds),
            folder.path,
            launcher.capacity,
        )
        Scheduler(spec, folder.path, (search or Grid)(spec, folder.path), launcher).run()
        ranked = _ranked(spec, folder.path)
    if ranked[0].state != "finished":
        raise RunError(f"no trial finished. Trial {ranked[0].number}: {ranked[0].cause or ranked[0].state}")
    return ranked


class Scheduler:
    def __init__(self, spec: Spec, folder: Path, strategy: Strategy, launcher: Launcher) -> None:
        self._spec, self._folder, self._strategy, self._launcher = spec, folder, strategy, launcher
        self._open: dict[Path, Trial] = {}
        self._waiting: list[SeedRun] = []
        self._running: list[SeedRun] = []

    def run(self) -> None:
        while True:
            while len(self._running) < self._launcher.capacity and (self._waiting or self._open_next()):
                if self._waiting:
                    self._running.append(self._waiting.pop(0))
                    self._launcher.start(self._running[-1])
            if not self._open:
                return
            time.sleep(POLL_SECONDS)
            for trial in list(self._open.values()):
                self._review(trial)

    def _open_next(self) -> bool:
        if (asked := self._strategy.ask()) is None:
            return False
        trial = Trial.open(self._folder, *asked, self._spec.settings)
        if trial.state == "running":
            self._open[trial.dir] = trial
            self._waiting += [run for run in self._runs(trial) if not run.has_finished]
            self._review(trial)
        else:
            self._strategy.tell(trial)
        return True

    def _review(self, trial: Trial) -> None:
        runs = self._runs(trial)
        for run in runs:
            if run in self._running and self._launcher.has_ended(run):
                self._running.remove(run)
                if not run.has_finished:
                    return self._end(trial, "failed", _why_it_failed(run))
        if any(run in self._running or run in self._waiting for run in runs):
            return self._end(trial, "pruned") if self._strategy.prunes(trial) else None
        curves = [points(run.dir, self._spec.metric) for run in runs]
        if not all(map(len, curves)):
            return self._end(trial, "failed", f"a run has no value of {self._spec.metric}")
        trial.scores = [float(curve[-1, 2]) for curve in curves]
        trial.score = fmean(trial.scores)
        return self._end(trial, "finished")

    def _end(self, trial: Trial, state: State, cause: str = "") -> None:
        for run in self._runs(trial):
            if run in self._running:
                self._launcher.cancel(run)
                self._running.remove(run)
            elif run in self._waiting:
                self._waiting.remove(run)
        trial.state, trial.cause = state, cause
        trial.save()
        self._strategy.tell(trial)
        del self._open[trial.dir]
        outcome = f"scored {trial.score:,.4g}" if state == "finished" else f"{state}: {cause}".rstrip(": ")
        log.info("Trial %d %s %s", trial.number, json.dumps(trial.params, ensure_ascii=False), outcome)
        _ranked(self._spec, self._folder)

    def _runs(self, trial: Trial) -> list[SeedRun]:
        return [SeedRun(trial.dir, seed) for seed in self._spec.seeds]


def _ranked(spec: Spec, folder: Path) -> list[Trial]:
    """Also brings best.yaml up to date."""
    sign = 1 if spec.minimize else -1
    trials = sorted(
        Trial.all_in(folder), key=lambda trial: math.inf if trial.score is None else sign * trial.score
    )
    if trials[0].state == "finished":
        write_atomically(folder / "best.yaml", trials[0].settings_file.read_bytes())
    return trials


def _record_or_check(spec: Spec, folder: RunFolder) -> None:
    file = folder.path / "sweep.json"
    if folder.is_run:
        raise SettingsError(f"{folder.path} is a run; give the sweep another `dir`")
    record = spec.model_dump(mode="json", include=FIXED) | {"search": spec.model_dump(mode="json")["search"]}
    if file.exists():
        earlier = json.loads(file.read_bytes())
        for name in (name for name, value in record.items() if earlier[name] != value):
            raise SettingsError(
                f"the sweep in {folder.path} has other `{name}`; change it back, or give another `dir`"
            )
    else:
        write_atomically(file, json.dumps({"format_version": FORMAT_VERSION} | record, indent=2).encode())


def _why_it_failed(run: SeedRun) -> str:
    lines = run.log.read_text(errors="replace").splitlines() if run.log.exists() else []
    error = next((line for line in reversed(lines) if line.startswith("error: ")), "error: it was stopped")
    return f"{error.removeprefix('error: ')} (see {run.log})"
