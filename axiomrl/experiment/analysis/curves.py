"""Reads the learning curves of runs, finished or not, and groups the seeds of one setting."""

import json
import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from axiomrl.config.dotted import value_at
from axiomrl.config.files import lasting_settings
from axiomrl.config.schedules import Schedule
from axiomrl.config.settings import Config, flag, having
from axiomrl.config.traits import Trait
from axiomrl.config.variables import texts_in
from axiomrl.errors import SettingsError, nearest
from axiomrl.storage.changes import CONTENT
from axiomrl.storage.fingerprint import disputed, read_fingerprint
from axiomrl.storage.folder import RunFolder, read_json, read_lines
from axiomrl.storage.hub import local_path
from axiomrl.storage.migrations import read_stored_settings
from axiomrl.storage.sharing import WITHHELD
from axiomrl.usercode.fingerprints import mark_of_value

log = logging.getLogger(__name__)

# These tell two runs apart only where a seed would otherwise repeat.
MINOR_SETTINGS = {*having(Trait.MINOR), "values"}  # the last is from code.json


@dataclass(frozen=True)
class Curve:
    """One run's values of one metric, with the settings that tell it from other runs."""

    dir: Path
    settings: dict[str, Any]
    steps: np.ndarray
    seconds: np.ndarray
    values: np.ndarray

    @property
    def env(self) -> str:
        return self.settings["env"]

    @property
    def seed(self) -> int:
        return self.settings["seed"]

    @property
    def first_step(self) -> float:
        """Where its values begin. Seeds overshoot `total_steps` unequally, which does not count."""
        return min(self.steps[0], self.settings["total_steps"])

    def smoothed(self, count: int) -> "Curve":
        """With each value the mean of the latest `count`, or of all so far."""
        ends = np.arange(1, len(self.values) + 1)
        sums = np.append(0, self.values.cumsum())
        starts = (ends - min(count, len(ends))).clip(0)
        return replace(self, values=(sums[ends] - sums[starts]) / (ends - starts)) if count > 1 else self


def points(run: Path, metric: str) -> np.ndarray:
    """Rows of steps, seconds and value. `eval/KEY` and `eval_return` are of the evaluations."""
    name = "eval/mean_return" if metric == "eval_return" else metric
    key = name.removeprefix("eval/")
    lines = read_lines(RunFolder(run).metrics if key == name else RunFolder(run).evaluations)
    lines = [
        line for line in lines if isinstance(line.get(key), Real) and isinstance(line.get("seconds"), Real)
    ]
    found = {line["steps"]: (line["seconds"], line[key]) for line in lines}
    return np.array([(steps, *found[steps]) for steps in sorted(found)]).reshape(-1, 3)


def _is_of_evaluations(metric: str) -> bool:
    return metric.startswith(("eval/", "eval_"))


def metrics_in(run: Path) -> set[str]:
    """The names that `points` finds there."""
    folder = RunFolder(run)
    trained = {key for line in read_lines(folder.metrics) for key in line}
    return trained | {f"eval/{key}" for line in read_lines(folder.evaluations) for key in line}


def find_runs(paths: Iterable[Path]) -> list[Path]:
    """Each path is a run, or a folder with runs somewhere in it."""
    if not (runs := list(dict.fromkeys(run for path in paths for run in _runs_in(local_path(path))))):
        raise SettingsError("name at least one run")
    return runs


def describe_runs(runs: Sequence[Path]) -> dict[Path, dict[str, Any]]:
    """The columns that tell them apart in a table: run, label, env, seed, and the settings that differ."""
    curves = _with_code([Curve(run, _settings_of(RunFolder(run)), *np.empty((3, 0))) for run in runs])
    labels = {curve.dir: label for label, own in by_setting(curves).items() for curve in own}
    names = [name for name in _names(curves) if name not in {*MINOR_SETTINGS, "label", "env"}]
    varied = [name for name in names if _count_apart(curves, [name]) > 1]
    return {
        curve.dir: {"run": str(curve.dir), "label": labels[curve.dir], "env": curve.env, "seed": curve.seed}
        | {f"config/{name}": curve.settings.get(name) for name in varied}
        for curve in curves
    }


def read_curves(paths: Sequence[Path], metric: str, labels: Sequence[str] = ()) -> list[Curve]:
    """The curves of the runs in those paths, each of which may have a label. Empty curves are left out."""
    runs = find_runs(paths)
    labels = [labels] if isinstance(labels, str) else labels
    if labels and len(labels) != len(paths):
        raise SettingsError(
            f"there are {len(labels)} labels for {len(paths)} runs or folders; give one for each"
        )
    curves = _with_code(
        [Curve(run, _settings_of(RunFolder(run)), *points(run, metric).T) for run in runs], metric
    )
    for path, label in zip(paths, labels, strict=False):
        for run in find_runs([path]):
            curves[runs.index(run)].settings["label"] = label
    _refuse_unknown_arms(curves)
    for curve in curves if _is_of_evaluations(metric) else ():  # their env is then a part of the task
        curve.settings.update({flag(name): curve.settings[name] for name in having(Trait.CHANGES_EVALUATION)})
    if not any(len(curve.steps) for curve in curves):
        known = set().union(*map(metrics_in, runs))
        raise SettingsError(f"no run has a value of {metric} yet{nearest(metric, [*known - {metric}])}")
    for curve in curves:
        if not len(curve.steps):
            log.warning("Leaving out %s, which has no value of %s yet.", curve.dir, metric)
    return [curve for curve in curves if len(curve.steps)]


def by_setting(curves: Sequence[Curve]) -> dict[str, list[Curve]]:
    """Groups seeds, under labels that name just enough settings to tell apart the groups of each env."""
    names = _names(curves)
    major = [name for name in names if name not in MINOR_SETTINGS]
    shown = ["label"] if any(curve.settings.get("label") for curve in curves) else []
    for own in by_env(curves).values():
        _extend_until_apart(shown, major, own)
        for alike in _grouped(own, lambda curve: _values(curve, major)).values():
            if len({curve.seed for curve in alike}) < len(alike):
                _extend_until_apart(shown, names, alike)
    groups = _grouped(curves, lambda curve: _label(curve, shown or ["algo"]))
    for label, own in groups.items():
        if len({(curve.env, curve.seed) for curve in own}) < len(own):
            log.warning("A seed repeats under %s, and nothing that was stored tells those runs apart.", label)
    return dict(sorted(groups.items(), key=lambda group: _sort_key(group[1][0], shown)))


def by_env(curves: Iterable[Curve]) -> dict[str, list[Curve]]:
    return _grouped(curves, lambda curve: curve.env)


def env_titles(envs: Iterable[str]) -> dict[str, str]:
    """Each env's id or class, with as much of its module or path as tells it from the other envs."""
    endings = {env: [env[mark.end() :] for mark in re.finditer("^|[:/]", env)] for env in envs}
    uses = Counter(ending for own in endings.values() for ending in own)
    titles = {}
    for env, own in endings.items():
        name = env.rpartition(":")[2]
        unique = [ending for ending in own if uses[ending] == 1 and ending.endswith(name)]
        titles[env] = min(unique, key=len, default=env)
    return titles


def _grouped(curves: Iterable[Curve], key: Callable[[Curve], str]) -> dict[str, list[Curve]]:
    groups = defaultdict(list)
    for curve in curves:
        groups[key(curve)].append(curve)
    return groups


def _settings_of(folder: RunFolder) -> dict[str, Any]:
    """A run's settings, and what else sets it apart: its Python objects, and what changed as it trained."""
    settings = read_stored_settings(folder.config)
    if "env" not in settings:
        raise SettingsError(f"{folder.config} is damaged: it names no env")
    changes = [
        f"{line.get('setting')} {json.dumps(line.get('old'))} until {line['steps']}"
        for line in read_lines(folder.changes)
        if line.get("setting") not in MINOR_SETTINGS
    ]
    code = read_json(folder.code, dict[str, str]) if folder.code.exists() else {}
    defaults = lasting_settings(Config())
    trial = folder.path.parent / "trial.json"
    varied = read_json(trial, dict[str, Any]).get("params", {}) if trial.exists() else ()
    return (
        {name: value_at(settings, name) for name in varied if "." in name}
        | {name: str(value) if isinstance(value, Schedule) else value for name, value in settings.items()}
        | {name: value for name, value in defaults.items() if name not in settings}
        | code
        | ({"earlier": "; ".join(changes)} if changes else {})
    )


def _with_code(curves: list[Curve], metric: str = "") -> list[Curve]:
    """Adds to their settings each part of a fingerprint in which the runs of one env differ."""
    for own in by_env(curves).values():
        found = [(curve, read_fingerprint(RunFolder(curve.dir))) for curve in own]
        for part in disputed(fingerprint for _, fingerprint in found):
            marks = [(curve, fingerprint[part].mark) for curve, fingerprint in found if part in fingerprint]
            is_the_seed = all(mark == mark_of_value(curve.seed) for curve, mark in marks)
            if not is_the_seed and (part.setting not in MINOR_SETTINGS or _is_of_evaluations(metric)):
                name = f"{CONTENT} of {part.setting}" if part.name == CONTENT else " ".join(part)
                for curve, mark in marks:
                    curve.settings[name] = f"#{mark}"
    return curves


def _refuse_unknown_arms(curves: list[Curve]) -> None:
    """Pushed runs that look alike may differ in the text that was withheld. Only a label says otherwise."""
    unknown = [own for own in curves if not own.settings.get("label") and WITHHELD in texts_in(own.settings)]
    major = [name for name in _names(unknown) if name not in MINOR_SETTINGS]
    if _count_apart(unknown, major) < len(unknown):
        raise SettingsError(
            "some of these runs may differ only in text that was withheld when they were pushed. "
            "Give --labels, with the same label for the seeds of one arm."
        )


def _runs_in(path: Path) -> list[Path]:
    found = [path] if RunFolder(path).is_run else sorted(_folders_in(path))
    if not (runs := [folder.resolve() for folder in found if RunFolder(folder).is_run]):
        raise SettingsError(f"{path} is not a run, and holds none")
    return runs


def _folders_in(path: Path) -> Iterator[Path]:
    """It follows symbolic links, but none that leads back up."""
    seen = set(path.resolve().parents)
    for folder, inner, files in os.walk(path, followlinks=True):
        if (real := Path(folder).resolve()) in seen:
            inner.clear()
            continue
        seen.add(real)
        yield Path(folder)
        for link in (Path(folder, name) for name in files if not RunFolder(folder).is_run):
            if not link.exists() and link.is_symlink():
                log.warning(
                    "Leaving out %s, which links to %s, where there is nothing.", link, link.readlink()
                )


def _extend_until_apart(shown: list[str], candidates: list[str], curves: list[Curve]) -> None:
    """Adds the candidates that split a group. A setting that only follows from another splits none."""
    for name in candidates:
        if _count_apart(curves, [*shown, name]) > _count_apart(curves, shown):
            shown.append(name)


def _names(curves: Sequence[Curve]) -> list[str]:
    """The names of all their settings but the seed, in order."""
    return list(dict.fromkeys(name for curve in curves for name in curve.settings if name != "seed"))


def _count_apart(curves: Sequence[Curve], names: list[str]) -> int:
    """Into how many groups those settings split the curves."""
    return len({_values(curve, names) for curve in curves})


def _values(curve: Curve, names: list[str]) -> str:
    return json.dumps([curve.settings.get(name) for name in names], sort_keys=True)


def _label(curve: Curve, names: list[str]) -> str:
    def spelled(name: str) -> str:
        value = curve.settings.get(name)
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        return text if name in ("algo", "label") else f"{name}={text}"

    named = [name for name in names if name not in ("label", "earlier") or curve.settings.get(name)]
    return ", ".join(map(spelled, named or ["algo"]))


def _sort_key(curve: Curve, names: list[str]) -> list[tuple[float, str]]:
    values = (curve.settings.get(name) for name in names)
    return [(value, "") if isinstance(value, int | float) else (np.inf, str(value)) for value in values]
