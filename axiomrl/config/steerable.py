"""The settings that may change while a run trains, and their values along the way."""

from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

from axiomrl.config.schedules import Schedule, Scheduled, just_above_0
from axiomrl.config.settings import Config, own_fields
from axiomrl.errors import SettingsError, nearest
from axiomrl.usercode.importing import import_object


@cache
def steerable(algo: str) -> dict[str, TypeAdapter[Any]]:
    """What checks each, by its name."""
    fields = (Config.model_fields | own_fields(algo)).items()
    return {
        name: TypeAdapter(each.rebuild_annotation()) for name, each in fields if Scheduled in each.metadata
    }


def checked_value(algo: str, name: str, value: Any) -> float:
    """As a float. Raises SettingsError unless that setting can take it now."""
    if name not in (known := steerable(algo)):
        raise SettingsError(
            f"{name!r} cannot change while a run trains; {', '.join(known)} can{nearest(name, [*known])}"
        )
    value = value.item() if getattr(value, "shape", None) == () else value
    try:
        if isinstance(value, int | float) and abs(value) < float("inf"):
            known[name].validate_python(just_above_0(value))
            return float(value)
        reason = "it must be a finite number"
    except ValidationError as error:
        reason = error.errors()[0]["msg"].replace("Input should", "it should")
    raise SettingsError(f"{name} cannot become {value!r}: {reason}")


def scheduled_values(config: Config, progress: float) -> dict[str, float]:
    """Those of its schedules at that share of the run."""
    return {name: _value(config, name, each, min(progress, 1)) for name, each in config.schedules.items()}


def _value(config: Config, name: str, schedule: Schedule, progress: float) -> float:
    if schedule.points:
        return schedule.between_points(progress)
    return checked_value(config.algo, name, import_object(schedule.text)(progress))
