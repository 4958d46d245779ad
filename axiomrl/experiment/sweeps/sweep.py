"""Runs a sweep's trials side by side. All that it knows is on disk, so a second start goes on from there."""

import errno
import json
import logging
import math
import os
import time
from collections import Counter
from contextlib import closing
from pathlib import Path
from statistics import fmean

from axiomrl.config.extras import load_feature
from axiomrl.errors import RunError, SettingsError, nearest
from axiomrl.experiment.analysis.curves import metrics_in, points
from axiomrl.experiment.sweeps.launcher import Launcher, LocalLauncher
from axiomrl.experiment.sweeps.one_code import OneCode
from axiomrl.experiment.sweeps.record import no_value_of, record_or_check
from axiomrl.experiment.sweeps.spec import Spec
from axiomrl.experiment.sweeps.trials import Grid, SeedRun, State, Strategy, Trial
from axiomrl.storage.folder import RunFolder, write_atomically

log = logging.getLogger(__name__)

POLL_SECONDS = 0.25
NO_ROOM = [os.strerror(number) for number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]
MOST_FRUITLESS_STARTS = 3  # of a run that is stopped from outside each time, before it gets any further


def sweep(spec: Spec, file: Path | None = None) -> list[Trial]:
    """Returns every trial, the best first, and writes the best one's settings to best.yaml.

    Those who cannot read the spec's `file` cannot read the sweep either.
    """
    search = load_feature("optuna") if spec.search else None
    folder = RunFolder(spec.dir)
    trials = spec.trials if search else math.prod(map(len, spec.points.values()))
    seeds = len(spec.seeds)
    launcher = (
        LocalLauncher(spec, trials * seeds) if spec.submitit is None else load_feature("submitit")(spec)
    )
    with folder.locked(), closing(launcher):
        if file:
            folder.hide_like(file)
        record_or_check(spec, folder)
        plan = "Sweeping %d trials of %d seeds in %s, %d runs at a time."
        log.info(plan, trials, seeds, folder.path, launcher.capacity)
        Scheduler(spec, folder.path, (search or Grid)(spec, folder.path), launcher).run()
        ranked = _ranked(spec, folder.path)
    if ranked[0].state != "finished":
        raise RunError(f"no trial finished. Trial {ranked[0].number}: {ranked[0].cause or ranked[0].state}")
    return ranked


class Scheduler:
    """Keeps the launcher full with the runs of the strategy's trials, and scores those as they end."""

    def __init__(self, spec: Spec, folder: Path, strategy: Strategy, launcher: Launcher) -> None:
        self._spec = spec
        self._folder = folder
        self._strategy = strategy
        self._launcher = launcher
        self._open: dict[Path, Trial] = {}
        self._waiting: list[SeedRun] = []
        self._running: dict[SeedRun, int] = {}  # with the size of its log when it started
        self._stops: Counter[tuple[SeedRun, int]] = Counter()  # by how many reports it had
        self._code = OneCode()

    def run(self) -> None:
        """Returns once every trial has ended."""
        for trial in Trial.all_in(self._folder):
            self._code.check_runs(trial, self._runs(trial) if trial.state != "failed" else ())
        while True:
            while len(self._running) < self._launcher.capacity and (self._waiting or self._open_next()):
                if self._waiting:
                    self._code.check_files()
                    run = self._waiting.pop(0)
                    self._running[run] = run.log_size
                    self._launcher.start(run)
            if not self._open:
                return
            time.sleep(POLL_SECONDS)
            if not self._folder.exists():
                raise RunError(f"{self._folder} was moved or deleted. Give its new place as `dir` to go on.")
            for trial in list(self._open.values()):
                self._review(trial)

    def _open_next(self) -> bool:
        if (asked := self._strategy.ask()) is None:
            return False
        trial = Trial.open(self._folder, *asked, self._spec.settings_of(asked[1]))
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
                log_size = self._running.pop(run)
                if not run.has_finished and (cause := self._failure_or_restart(run, log_size)):
                    return self._end(trial, "failed", f"{cause} (see {run.log})")
                self._code.check_runs(trial, [run])
        if any(run in self._running or run in self._waiting for run in runs):
            return self._end(trial, "pruned") if self._strategy.prunes(trial) else None
        curves = [points(run.dir, self._spec.metric) for run in runs]
        if not all(map(len, curves)):
            self._refuse_unknown_metric(runs[0])
            return self._end(trial, "failed", no_value_of(self._spec.metric))
        trial.scores = [float(curve[-1, 2]) for curve in curves]
        trial.score = fmean(trial.scores)
        return self._end(trial, "finished")

    def _failure_or_restart(self, run: SeedRun, log_size: int) -> str:
        """Why a run that has ended early failed. One that was preempted or killed waits to resume instead."""
        if failure := run.failure_since(log_size):
            if any(cause in failure for cause in NO_ROOM):  # no fault of the trial's, which stays open
                raise RunError(f"{run.dir}: {failure}. Make room, and the sweep goes on from there.")
            return failure
        self._stops[place := (run, len(run.reports))] += 1
        if self._stops[place] >= MOST_FRUITLESS_STARTS:
            return f"it was stopped {MOST_FRUITLESS_STARTS} times without getting further"
        log.info("%s was stopped, and will resume.", run.dir)
        self._waiting.insert(0, run)
        return ""

    def _refuse_unknown_metric(self, run: SeedRun) -> None:
        """Stops the sweep before more is trained in vain. The trial is scored once the name is mended."""
        metric = self._spec.metric
        known = metrics_in(run.dir)
        has_scores = any(trial.state == "finished" for trial in Trial.all_in(self._folder))
        if metric not in {*known, "eval_return"} and not has_scores:
            raise SettingsError(
                f"{run.dir} has no metric {metric!r}{nearest(metric, list(known)) or '.'} "
                "Mend `metric`, and the sweep goes on from there."
            )

    def _end(self, trial: Trial, state: State, cause: str = "") -> None:
        for run in self._runs(trial):
            if run in self._running:
                self._launcher.cancel(run)
                del self._running[run]
            elif run in self._waiting:
                self._waiting.remove(run)
        trial.state = state
        trial.cause = cause
        trial.save()
        self._strategy.tell(trial)
        del self._open[trial.dir]
        outcome = f"scored {trial.score:,.4g}" if state == "finished" else f"{state}: {cause}".rstrip(": ")
        log.info("Trial %d %s %s", trial.number, json.dumps(trial.params, ensure_ascii=False), outcome)
        _ranked(self._spec, self._folder)

    def _runs(self, trial: Trial) -> list[SeedRun]:
        return [SeedRun(trial.dir, seed) for seed in self._spec.seeds]


def _ranked(spec: Spec, folder: Path) -> list[Trial]:
    """The trials, the best first. It also brings best.yaml up to date."""
    sign = 1 if spec.minimize else -1
    trials = Trial.all_in(folder)
    trials.sort(key=lambda trial: math.inf if trial.score is None else sign * trial.score)
    if trials[0].state == "finished":
        write_atomically(folder / "best.yaml", trials[0].settings_file.read_bytes())
    return trials
