"""The settings of each of a run's --tasks, and their weights."""

import math
import re
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

from axiomrl.config.settings import Config, flag
from axiomrl.errors import SettingsError, nearest


def named_envs(config: Config, setting: str, reserved: Iterable[str] = ()) -> dict[str, dict[str, Any]]:
    """Checks a setting that maps names to envs' kwargs, and returns a copy of it."""
    entries = getattr(config, setting)
    for name, kwargs in entries.items():
        is_entry = isinstance(kwargs, dict) and isinstance(kwargs.get("env", ""), str | None)
        if not (is_entry and re.fullmatch(r"\w[\w.-]*", name)) or name in reserved:
            raise SettingsError(
                f'{flag(setting)} maps names to kwargs, as {{"hard": {{"level": 3}}}} does; '
                f"{name!r} does not fit"
            )
    return {name: dict(kwargs) for name, kwargs in entries.items()}


def task_configs(config: Config) -> dict[str, Config]:
    """For each task, settings whose `env` and `env_kwargs` are that task's, and whose only task it is."""
    return {
        name: config.replace(
            env=kwargs.pop("env", None) or config.env, env_kwargs=config.env_kwargs | kwargs, tasks={name: {}}
        )
        for name, kwargs in named_envs(config, "tasks").items()
    }


def task_number(tasks: Iterable[str], name: object) -> int:
    """The place of that task among a run's. Raises SettingsError if the run has no such task."""
    known = list(tasks)
    if not known:
        raise SettingsError(f"there is no task {name!r}, since this run has no --tasks")
    if name not in known:
        hint = nearest(str(name), known)
        raise SettingsError(f"there is no task {name!r} among {', '.join(known)}{hint}")
    return known.index(name)


def task_weights(config: Config, *changes: Mapping[str, Any]) -> dict[str, float]:
    """Every task's weight: 1, unless --task-weights or those later `changes` say otherwise."""
    weights = dict.fromkeys(config.tasks, 1.0)
    for change in (config.task_weights, *changes):
        for name, given in change.items():
            task_number(weights, name)
            weight = given.item() if getattr(given, "shape", None) == () else given
            if not (isinstance(weight, Real) and 0 <= float(weight) < math.inf):
                raise SettingsError(
                    f"the weight of the task {name} must be a finite number of 0 or more, not {given!r}"
                )
            weights[name] = float(weight)
    if weights and not any(weights.values()):
        raise SettingsError("at least one task must have a weight above 0")
    return weights
