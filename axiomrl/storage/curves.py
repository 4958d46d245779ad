"""Reads the learning curves of runs, finished or not, and groups the seeds of one setting."""

import json
import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from axiomrl.config.files import read_stored_settings
from axiomrl.config.paths import expanded
from axiomrl.config.settings import Config, EvaluationSettings, PlacementSettings, SurvivalSettings
from axiomrl.errors import SettingsError, nearest
from axiomrl.storage.folder import RunFolder, read_json, read_lines

log = logging.getLogger(__name__)

# These tell two runs apart only where a seed would otherwise repeat.
MINOR_SETTINGS = {
    "total_steps",
    "max_seconds",
    "target_return",
    "vectorize",
    "max_policy_lag",
    "wandb",
    "values",
    "opponent_every",
    "population_every",
}.union(*(group.model_fields for group in (PlacementSettings, SurvivalSettings, EvaluationSettings)))


@dataclass(frozen=True)
class Curve:
    dir: Path
    settings: dict[str, Any]
    steps: np.ndarray
    seconds: np.ndarray
    values: np.ndarray

    @property
    def env(self) -> str:
        return self.settings["env"]


def points(run: Path, metric: str) -> np.ndarray:
    """Rows of steps, seconds and value. `eval_return` is the evaluations' mean return."""
    folder = RunFolder(run)
    file, key = (folder.evaluations, "mean_return") if metric == "eval_return" else (folder.metrics, metric)
    lines = (
        line
        for line in read_lines(file)
        if all(isinstance(line.get(each), Real) for each in (key, "seconds"))
    )
    found = {line["steps"]: (line["seconds"], line[key]) for line in lines}
    return np.array([(steps, *found[steps]) for steps in sorted(found)]).reshape(-1, 3)


def read_curves(paths: Iterable[Path], metric: str) -> list[Curve]:
    """Each path is a run, or a folder with runs somewhere in it. Runs with no point yet are left out."""
    runs = list(dict.fromkeys(run for path in paths for run in _runs_in(expanded(path))))
    if not runs:
        raise SettingsError("name at least one run")
    curves = [Curve(run, _settings_of(RunFolder(run)), *points(run, metric).T) for run in runs]
    if not any(len(curve.steps) for curve in curves):
        known = {key for run in runs for line in read_lines(RunFolder(run).metrics)[-1:] for key in line}
        raise SettingsError(f"no run has a value of {metric} yet{nearest(metric, [*known - {metric}])}")
    for curve in curves:
        if not len(curve.steps):
            log.warning("Leaving out %s, which has no value of %s yet.", curve.dir, metric)
    return [curve for curve in curves if len(curve.steps)]


def by_setting(curves: Sequence[Curve]) -> dict[str, list[Curve]]:
    """Under labels that name just enough settings to tell apart the groups of each env."""
    names = [
        name for name in dict.fromkeys(name for curve in curves for name in curve.settings) if name != "seed"
    ]
    major = [name for name in names if name not in MINOR_SETTINGS]
    shown: list[str] = []
    for own in grouped(curves, lambda curve: curve.env).values():
        _extend_until_apart(shown, major, own)
        for alike in grouped(own, lambda curve: _values(curve, major)).values():
            if len({curve.settings.get("seed") for curve in alike}) < len(alike):
                _extend_until_apart(shown, names, alike)
    groups = grouped(curves, lambda curve: _label(curve, shown or ["algo"]))
    for label, own in groups.items():
        if len({(curve.env, curve.settings.get("seed")) for curve in own}) < len(own):
            log.warning("A seed repeats under %s, and nothing that was stored tells those runs apart.", label)
    return dict(sorted(groups.items(), key=lambda group: _sort_key(group[1][0], shown)))


def grouped(curves: Iterable[Curve], key: Callable[[Curve], str]) -> dict[str, list[Curve]]:
    groups = defaultdict(list)
    for curve in curves:
        groups[key(curve)].append(curve)
    return groups


def _settings_of(folder: RunFolder) -> dict[str, Any]:
    """With what else makes a run an arm of its own: its Python objects, and what changed as it trained."""
    settings = read_stored_settings(folder.config)
    if "env" not in settings:
        raise SettingsError(f"{folder.config} is damaged: it names no env")
    changes = [
        f"{line.get('setting')} {json.dumps(line.get('old'))} until {line['steps']}"
        for line in read_lines(folder.changes)
        if line.get("setting") not in MINOR_SETTINGS
    ]
    code = read_json(folder.code, dict[str, str]) if folder.code.exists() else {}
    usual = Config(legacy=True).model_dump(include={"autoreset", "stagger", "legacy"})  # which format 3 lacks
    return (
        settings
        | {name: settings.get(name, each) for name, each in usual.items()}
        | code
        | ({"earlier": "; ".join(changes)} if changes else {})
    )


def _runs_in(path: Path) -> list[Path]:
    found = [path] if RunFolder(path).is_run else sorted(file.parent for file in path.rglob("config.yaml"))
    if not (runs := [folder.resolve() for folder in found if RunFolder(folder).is_run]):
        raise SettingsError(f"{path} is not a run, and holds none")
    return runs


def _extend_until_apart(shown: list[str], candidates: list[str], curves: list[Curve]) -> None:
    """One setting often follows from another, as a preset's from the algorithm, and then adds nothing."""

    def groups(names: list[str]) -> int:
        return len({_values(curve, names) for curve in curves})

    for name in candidates:
        if groups([*shown, name]) > groups(shown):
            shown.append(name)


def _values(curve: Curve, names: list[str]) -> str:
    return json.dumps([curve.settings.get(name) for name in names], sort_keys=True)


def _label(curve: Curve, names: list[str]) -> str:
    def spelled(name: str) -> str:
        value = curve.settings.get(name)
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        return text if name == "algo" else f"{name}={text}"

    return ", ".join(map(spelled, names))


def _sort_key(curve: Curve, names: list[str]) -> list[tuple[float, str]]:
    values = (curve.settings.get(name) for name in names)
    return [(value, "") if isinstance(value, int | float) else (np.inf, str(value)) for value in values]
