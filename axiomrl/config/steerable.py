"""The settings that may change while a run trains, and their values along the way."""

from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

from axiomrl.config.schedules import Scheduled, just_above_0
from axiomrl.config.settings import Config, fields_of, having
from axiomrl.errors import SettingsError, nearest
from axiomrl.usercode.importing import import_object


@cache
def steerable(algo: str) -> dict[str, TypeAdapter[Any]]:
    """The settings that a schedule or a callback may change, each with what checks its values."""
    fields = fields_of(algo)
    return {name: TypeAdapter(fields[name].rebuild_annotation()) for name in having(Scheduled, algo=algo)}


def checked_value(algo: str, name: str, value: Any) -> float:
    """Returns the value as a float. Raises SettingsError unless that setting can take it now."""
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
    """The values of the config's schedules at that share of the run."""
    progress = min(progress, 1)
    return {
        name: schedule.between_points(progress)
        if schedule.points
        else checked_value(config.algo, name, import_object(schedule.text)(progress))
        for name, schedule in config.schedules.items()
    }
