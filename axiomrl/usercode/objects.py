"""Classes and functions that are passed as settings, in place of their import paths."""

import pickle
import sys
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Self

import cloudpickle

from axiomrl.errors import SettingsError
from axiomrl.usercode.moved import unpickle

NO_MODULE = "<python>"


class PickledObject(str):
    """Reads as `<python>:name`, and carries the object, which a process unpickles only if it needs it."""

    pickled: bytes

    def __new__(cls, name: str, pickled: bytes) -> Self:
        given = super().__new__(cls, name)
        given.pickled = pickled
        return given

    def __reduce__(self) -> tuple[Any, ...]:
        return PickledObject, (str(self), self.pickled)

    @cached_property
    def object(self) -> Any:
        """The object itself. Unpickling it runs its author's code."""
        try:
            return unpickle(self.pickled)
        except Exception as error:
            raise SettingsError(f"cannot unpickle {self} here ({error!r}); give it again") from error


def path_of(value: Any) -> str:
    """The import path of a class or function, or a PickledObject if it has none."""
    module = getattr(value, "__module__", "")
    name = getattr(value, "__name__", type(value).__name__)
    if module != "__main__" and getattr(sys.modules.get(module), name, None) is value:
        return f"{module}:{name}"
    try:
        given = PickledObject(f"{NO_MODULE}:{name.strip('<>')}", cloudpickle.dumps(value))
    except (pickle.PicklingError, TypeError) as error:
        raise ValueError(f"it must reach other processes, but: {error}") from None
    given.object = value
    return given


def pickles_in(settings: dict[str, Any]) -> dict[str, bytes]:
    """The pickles among those settings, by their places. `with_pickles` puts them back."""
    return {place: value.pickled for place, value in _places(settings) if isinstance(value, PickledObject)}


def with_pickles(settings: dict[str, Any], pickles: dict[str, bytes]) -> dict[str, Any]:
    """Gives settings that were stored as plain data their objects back."""

    def restored(place: str, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [restored(f"{place}.{index}", item) for index, item in enumerate(value)]
        return PickledObject(value, pickles[place]) if place in pickles else value

    return {name: restored(name, value) for name, value in settings.items()}


def _places(settings: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        yield name, getattr(value, "text", value)  # that of a schedule
        if isinstance(value, tuple):
            yield from ((f"{name}.{index}", item) for index, item in enumerate(value))
