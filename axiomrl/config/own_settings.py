"""Settings that an algorithm declares for itself."""

import inspect
from dataclasses import KW_ONLY, dataclass
from functools import cache
from types import SimpleNamespace
from typing import Annotated, Any, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, Field, create_model

from axiomrl.config.schedules import Scheduled
from axiomrl.config.types import AsTyped, Number

Value = TypeVar("Value", bool, int, float, str)


@dataclass
class Setting(Generic[Value]):
    """As an attribute of an algorithm's class, it becomes a flag, a key in files and a setting for sweeps.

    On an instance, the attribute is the run's value. It has the type of `default`, and lies from `low` to
    `high`. A run keeps a `lifelong` one, as it does its network's sizes. PBT may vary a `tunable` one,
    and if that is a float, so may a schedule or a callback.
    """

    default: Value
    help: str
    _: KW_ONLY
    low: float | None = None
    high: float | None = None
    lifelong: bool = False
    tunable: bool = False

    def __post_init__(self) -> None:
        if type(self.default) not in (bool, int, float, str):
            raise TypeError(f"a Setting's default must be a bool, int, float or str, not {self.default!r}")
        if self.tunable and (self.lifelong or type(self.default) not in (int, float)):
            raise TypeError("a tunable Setting must be a number, and cannot be lifelong")

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, algorithm: Any, owner: type | None = None) -> Value:
        settings = getattr(algorithm, "settings", None)
        return getattr(settings, self._name, self.default)


def settings_of(algorithm: Any) -> dict[str, Setting[Any]]:
    """Those that a class declares or inherits, by name."""
    names = dict.fromkeys(name for base in getattr(algorithm, "__mro__", ())[::-1] for name in vars(base))
    found = {name: inspect.getattr_static(algorithm, name) for name in names}
    return {name: each for name, each in found.items() if isinstance(each, Setting)}


@cache
def model_of(algorithm: Any) -> type[BaseModel]:
    """What checks the values of a class's settings, and describes their flags."""
    fields: dict[str, Any] = {}
    for name, each in settings_of(algorithm).items():
        kind: Any = type(each.default)
        field = Field(each.default, description=each.help, ge=each.low, le=each.high)
        if kind is float and each.tunable:  # its bounds must come before what lets a schedule through
            bounded = Annotated[Number, Field(ge=each.low, le=each.high), Scheduled]
            fields[name] = bounded, Field(each.default, description=each.help)
        else:
            fields[name] = {int: Annotated[int, AsTyped], float: Number}.get(kind, kind), field
    config = ConfigDict(extra="forbid", allow_inf_nan=False, protected_namespaces=())
    return create_model("OwnSettings", __config__=config, **fields)


def own_values(algorithm: Any, settings: Any) -> Any:
    """A run's values of that class's settings, as attributes: for its network, which has no algorithm yet."""
    return SimpleNamespace(
        **{name: getattr(settings, name, each.default) for name, each in settings_of(algorithm).items()}
    )
