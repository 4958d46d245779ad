"""Chooses and prunes a sweep's trials with Optuna."""

import json
import uuid
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import optuna
from optuna.samplers import TPESampler
from optuna.trial import TrialState
from sqlalchemy import URL

from axiomrl.errors import SettingsError
from axiomrl.experiment.analysis.curves import points
from axiomrl.experiment.sweeps.spec import Range, Spec
from axiomrl.experiment.sweeps.trials import SeedRun, Strategy, Trial
from axiomrl.storage.folder import RunFolder, write_atomically
from axiomrl.storage.migrations import read_stored_settings

RUNGS = 10  # for each seed
UNPRUNED_TRIALS = 4
UNPRUNED_RUNGS = 3
RANDOM_TRIALS = 8
STATES = {"finished": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}


class Search(Strategy):
    """TPE, and a trial is pruned when it is under the median of the finished ones at the same rung."""

    def __init__(self, spec: Spec, folder: Path) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._spec = spec
        url = spec.storage or URL.create("sqlite", database=str(folder / "optuna.db")).render_as_string()
        try:
            storage = optuna.storages.RDBStorage(url)
        except Exception as error:
            raise SettingsError(f"cannot open the sweep's storage: {error.__cause__ or error}") from None
        name = _study_name(spec, folder, optuna.get_all_study_names(storage))
        self._study = optuna.create_study(
            storage=storage,
            study_name=name,
            load_if_exists=True,
            direction="minimize" if spec.minimize else "maximize",
            # Seeded by the count, or a second start would draw its first trials again.
            sampler=TPESampler(seed=len(Trial.all_in(folder)), n_startup_trials=RANDOM_TRIALS),
            pruner=optuna.pruners.MedianPruner(UNPRUNED_TRIALS, UNPRUNED_RUNGS),
        )
        study_id = storage.get_study_id_from_name(name)
        self._count = len(self._study.trials)
        self._cut_off = [
            optuna.Trial(self._study, storage.get_trial_id_from_study_id_trial_number(study_id, trial.number))
            for trial in self._study.get_trials(states=[TrialState.RUNNING])
        ]
        self._running: dict[int, optuna.Trial] = {}
        self._rungs: dict[int, int] = {}  # how many have been reported

    def ask(self) -> tuple[int, dict[str, Any]] | None:
        if not self._cut_off and self._count >= self._spec.trials:
            return None
        self._count += not self._cut_off
        trial = self._cut_off.pop(0) if self._cut_off else self._study.ask()
        self._running[trial.number] = trial
        self._rungs[trial.number] = len(self._study.trials[trial.number].intermediate_values)
        searched = (self._spec.points | self._spec.search).items()
        return trial.number, {name: _suggest(self._spec, trial, name, among) for name, among in searched}

    def prunes(self, trial: Trial) -> bool:
        return self._spec.prune and self._report(trial) and self._running[trial.number].should_prune()

    def tell(self, trial: Trial) -> None:
        self._report(trial)
        self._study.tell(self._running.pop(trial.number), trial.score, STATES[trial.state])

    def _report(self, trial: Trial) -> bool:
        """Reports new rungs, and says whether there were any.

        A rung is a tenth of one seed's steps. Its score is the mean with the seeds before that one.
        """
        scores: list[float] = []
        by_seed: list[list[float]] = []
        for seed in self._spec.seeds:
            by_seed.append(own := _at_tenths(SeedRun(trial.dir, seed), self._spec.metric))
            scores += [fmean(tenths[index] for tenths in by_seed) for index in range(len(own))]
            if len(own) < RUNGS:
                break
        news = range(self._rungs[trial.number], len(scores))
        for rung in news:
            self._running[trial.number].report(scores[rung], rung)
            self._rungs[trial.number] = rung + 1
        return bool(news)


def _study_name(spec: Spec, folder: Path, taken: list[str]) -> str:
    """The folder's first name, made unique in a shared storage. It is kept, so the folder may be renamed."""
    if not (file := folder / "study").exists():
        name = folder.name
        if not spec.storage and name not in taken:  # the folder's own storage holds no study but this one
            name = next(iter(taken), name)
        elif spec.storage and name in taken and not Trial.all_in(folder):
            name = f"{name}-{uuid.uuid4().hex[:8]}"
        write_atomically(file, name.encode())
    return file.read_text()


def _at_tenths(run: SeedRun, metric: str) -> list[float]:
    steps, _, values = points(run.dir, metric).T
    if not len(steps):
        return []
    tenths = np.arange(1, RUNGS + 1) / RUNGS * read_stored_settings(RunFolder(run.dir).config)["total_steps"]
    return np.interp(tenths if run.has_finished else tenths[tenths <= steps[-1]], steps, values).tolist()


def _suggest(spec: Spec, trial: optuna.Trial, name: str, among: Range | list[Any]) -> Any:
    if not isinstance(among, Range):  # as text, since a storage takes no lists
        return json.loads(trial.suggest_categorical(name, [json.dumps(option) for option in among]))
    low, high = (spec.checked(name, bound) for bound in (among.low, among.high))
    suggest: Any = trial.suggest_int if isinstance(low, int) else trial.suggest_float
    return suggest(name, low, high, log=among.log)
