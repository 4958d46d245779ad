"""How an algorithm declares its settings: new ones with `Setting`, and built-in ones with `Uses`."""

import inspect
from dataclasses import KW_ONLY, dataclass
from functools import cache
from types import SimpleNamespace
from typing import Annotated, Any, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, Field, create_model

from axiomrl.config.schedules import Scheduled
from axiomrl.config.traits import Trait, Unused
from axiomrl.config.types import BUILT_IN_ALGORITHMS, AsTyped, NotBool
from axiomrl.usercode.importing import import_object

Value = TypeVar("Value", bool, int, float, str)


@dataclass
class Setting(Generic[Value]):
    """As an attribute of an algorithm's class, it becomes a flag, a key in files and a setting for sweeps.

    On an instance, the attribute is the run's value. It has the type of `default`, and lies from `low` to
    `high`. A run keeps a `lifelong` one, as it does its network's sizes. PBT may vary a `tunable` one,
    and if that is a float, so may a schedule or a callback. `unused` says when it has no effect.
    """

    default: Value
    help: str
    _: KW_ONLY
    low: float | None = None
    high: float | None = None
    lifelong: bool = False
    tunable: bool = False
    unused: Unused | None = None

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

    def _as_field(self) -> tuple[Any, Any]:
        """The annotation and default that it would have as a built-in setting."""
        kind = type(self.default)
        traits: list[object] = [
            Field(ge=self.low, le=self.high),
            kind is int and AsTyped,
            kind is float and NotBool,
            kind is float and self.tunable and Scheduled,
            self.tunable and Trait.TUNABLE,
            self.lifelong and Trait.LIFELONG,
            self.unused,
        ]
        annotation: Any = Annotated[kind, *filter(None, traits)]
        return annotation, Field(self.default, description=self.help)


class Uses:
    """As the attribute `uses` of an algorithm's class, it names the built-in settings that the class reads.

    It adds to those of the base classes. A keyword fixes a setting, as `critic="central"` does: the run gets
    that value, and any other is refused. A subclass frees the setting by naming it again. `unused` says when
    the named settings have no effect.
    """

    def __init__(self, *names: str, unused: Unused | None = None, **fixed: Any) -> None:
        self.names = (*names, *fixed)
        self.unused = unused
        self.fixed = fixed


def import_algorithm(name: str) -> Any:
    """Returns what `--algo` names. A built-in one is the class NAME in algorithms/name.py."""
    return import_object(f"axiomrl.algorithms.{name}:{name.upper()}" if name in BUILT_IN_ALGORITHMS else name)


def used_settings(algorithm: type) -> dict[str, Uses]:
    """The built-in settings that a class or its bases declare, each with its latest declaration."""
    declared = (vars(base).get("uses") for base in reversed(algorithm.__mro__))
    return {name: uses for uses in declared if isinstance(uses, Uses) for name in uses.names}


def fixed_settings(algorithm: type) -> dict[str, Any]:
    return {name: uses.fixed[name] for name, uses in used_settings(algorithm).items() if name in uses.fixed}


@cache
def model_of(algorithm: Any) -> type[BaseModel]:
    """A model with a field for each `Setting` that a class declares or inherits."""
    names = dict.fromkeys(name for base in getattr(algorithm, "__mro__", ())[::-1] for name in vars(base))
    attributes = {name: inspect.getattr_static(algorithm, name) for name in names}
    fields: Any = {
        name: value._as_field() for name, value in attributes.items() if isinstance(value, Setting)
    }
    config = ConfigDict(extra="forbid", allow_inf_nan=False, protected_namespaces=())
    return create_model("OwnSettings", __config__=config, **fields)


def own_values(algorithm: type, settings: Any) -> Any:
    """A run's values of that class's settings, as attributes: for its network, which has no algorithm yet."""
    fields = model_of(algorithm).model_fields
    return SimpleNamespace(**{name: getattr(settings, name, field.default) for name, field in fields.items()})
