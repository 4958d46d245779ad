"""sweep.json: what a sweep may not change once it has scores, or they would not compare."""

import json
from dataclasses import replace
from typing import Any

from axiomrl.config.files import read_mapping
from axiomrl.errors import SettingsError
from axiomrl.experiment.sweeps.spec import Spec
from axiomrl.experiment.sweeps.trials import Trial
from axiomrl.storage.folder import RunFolder, read_json, write_atomically
from axiomrl.storage.hub import config_file
from axiomrl.storage.migrations import FORMAT_VERSION, current_sweep

FIXED = {"settings", "seeds", "metric", "minimize", "search"}
OWN_FILES = ("best.yaml", "optuna.db", "study", "trial-*")


def no_value_of(metric: str) -> str:
    """The cause of a trial's failure, as it is stored."""
    return f"a run has no value of {metric}"


def record_or_check(spec: Spec, folder: RunFolder) -> None:
    """Refuses a folder that holds anything else, and a change of what is fixed."""
    file = folder.path / "sweep.json"
    if folder.is_run:
        raise SettingsError(f"{folder.path} is a run; give the sweep another `dir`")
    record = spec.model_dump(mode="json", include={*FIXED, "variants"}) | {"files": _named_files(spec)}
    if file.exists():
        earlier = current_sweep(read_json(file, dict[str, Any]))
        _refuse_changes(earlier, record, folder)
        record |= {part: earlier[part] | record[part] for part in ("files", "variants")}
        if earlier.get("metric") != spec.metric and not spec.search:  # a study's trial ends only once
            _reopen_trials(folder, no_value_of(earlier.get("metric", "")))
    else:
        for own in (path for pattern in OWN_FILES for path in folder.path.glob(pattern)):
            raise SettingsError(
                f"{folder.path} holds {own.name}, which a new sweep would overwrite; give another `dir`"
            )
    write_atomically(file, json.dumps({"format_version": FORMAT_VERSION} | record, indent=2).encode())


def _named_files(spec: Spec) -> dict[str, Any]:
    """The content of each config file that the sweep names."""
    varied = (spec.grid | spec.search).get("config")
    names = [spec.settings.get("config"), *(varied if isinstance(varied, list) else [])]
    names += [variant.get("config") for variant in spec.variants.values()]
    files = {name: config_file(name) for name in names if name}
    held = {name: read_mapping(file) for name, file in files.items() if file.is_file()}
    return json.loads(json.dumps(held, default=str))


def _refuse_changes(earlier: dict[str, Any], now: dict[str, Any], folder: RunFolder) -> None:
    advice = "change it back, or give another `dir`"
    for name in earlier["files"].keys() & now["files"].keys():
        for key in _differing(earlier["files"][name], now["files"][name]):
            raise SettingsError(
                f"{name} has another {key} than when the sweep in {folder.path} began; {advice}"
            )
    has_scores = any(trial.state in ("finished", "pruned") for trial in Trial.all_in(folder.path))
    changed = _differing(earlier, now) & (FIXED if has_scores else FIXED - {"metric"})
    variants = _differing(earlier["variants"], now["variants"])
    if not now["search"]:  # a grid may gain and lose variants, but a name keeps its meaning
        variants &= earlier["variants"].keys() & now["variants"].keys()
    for name in sorted(changed | {"variants"} if variants else changed):
        raise SettingsError(f"the sweep in {folder.path} has other `{name}`; {advice}")


def _differing(old: dict[str, Any], new: dict[str, Any]) -> set[str]:
    return {key for key in old | new if old.get(key) != new.get(key)}


def _reopen_trials(folder: RunFolder, cause: str) -> None:
    for trial in Trial.all_in(folder.path):
        if trial.cause == cause:
            replace(trial, state="running", cause="").save()
