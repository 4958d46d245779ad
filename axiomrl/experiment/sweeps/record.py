"""sweep.json: what a sweep may not change once it has scores, or they would not compare."""

import json
from typing import Any

from axiomrl.config.files import read_mapping
from axiomrl.config.types import expanded
from axiomrl.errors import SettingsError
from axiomrl.experiment.sweeps.spec import Spec
from axiomrl.experiment.sweeps.trials import Trial
from axiomrl.storage.folder import FORMAT_VERSION, RunFolder, read_json, write_atomically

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
    earlier = read_json(file, dict[str, Any]) if file.exists() else None
    if earlier is None:
        for own in (each for pattern in OWN_FILES for each in folder.path.glob(pattern)):
            raise SettingsError(
                f"{folder.path} holds {own.name}, which a new sweep would overwrite; give another `dir`"
            )
    else:
        record["files"] = _checked_files(earlier.get("files", {}), record["files"], folder)
        _check_fixed(earlier, record, folder)
        record["variants"] = _checked_variants(
            earlier.get("variants", {}), record["variants"], bool(spec.search), folder
        )
    record = {"format_version": FORMAT_VERSION} | record
    if earlier is None or any(
        earlier.get(name, {}) != record[name] for name in ("metric", "files", "variants")
    ):
        write_atomically(file, json.dumps(record, indent=2).encode())


def _named_files(spec: Spec) -> dict[str, Any]:
    """What each config file that it names holds."""
    varied = (spec.grid | spec.search).get("config")
    names = [spec.settings.get("config"), *(varied if isinstance(varied, list) else [])]
    names += [each.get("config") for each in spec.variants.values()]
    files = {name: expanded(name) for name in names if name}
    held = {name: read_mapping(file) for name, file in files.items() if file.is_file()}
    return json.loads(json.dumps(held, default=str))


def _checked_files(earlier: dict[str, Any], now: dict[str, Any], folder: RunFolder) -> dict[str, Any]:
    for name in earlier.keys() & now.keys():
        for key in (key for key in earlier[name] | now[name] if earlier[name].get(key) != now[name].get(key)):
            raise SettingsError(
                f"{name} has another {key} than when the sweep in {folder.path} began; "
                "change it back, or give another `dir`"
            )
    return earlier | now


def _checked_variants(
    earlier: dict[str, Any], now: dict[str, Any], is_search: bool, folder: RunFolder
) -> dict[str, Any]:
    """A grid may gain and lose variants, but a name keeps its meaning."""
    if any(earlier[name] != now[name] for name in earlier.keys() & now.keys()) or (
        is_search and earlier != now
    ):
        raise SettingsError(
            f"the sweep in {folder.path} has other `variants`; change them back, or give another `dir`"
        )
    return earlier | now


def _check_fixed(earlier: dict[str, Any], record: dict[str, Any], folder: RunFolder) -> None:
    trials = Trial.all_in(folder.path)
    has_scores = any(trial.state in ("finished", "pruned") for trial in trials)
    for name in sorted(FIXED if has_scores else FIXED - {"metric"}):
        if earlier.get(name) != record[name]:
            raise SettingsError(
                f"the sweep in {folder.path} has other `{name}`; change it back, or give another `dir`"
            )
    if earlier.get("metric") != record["metric"] and not record["search"]:  # a study's trial ends only once
        for trial in (each for each in trials if each.cause == no_value_of(earlier.get("metric", ""))):
            trial.state, trial.cause = "running", ""
            trial.save()
