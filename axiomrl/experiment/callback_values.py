"""Writes the values of a callback's attributes as plain data, and reads them back.

A pickle would not do. It would hold the secrets of every object that the callback was given, and it would
bring back copies of those objects, with the code that their classes had then.
"""

import sys
from argparse import Namespace
from collections import deque
from collections.abc import Callable, Iterator
from copy import copy, deepcopy
from enum import Enum, Flag
from functools import reduce
from inspect import ismemberdescriptor
from types import SimpleNamespace
from typing import Any

import numpy as np

from axiomrl.usercode.loading import is_users
from axiomrl.usercode.pickles import digest_of

SCALARS = (bool, int, float, str, bytes, type(None))
DEEPEST = 30  # values that nest deeper than this are not kept

# What is not plain data is written as a tuple that begins with one of these.
GIVEN = "__given__"  # an object that the callback had from the start, by its path
MEMBER = "__member__"  # a member of an Enum
MADE = "__made__"  # an object of the user's that the callback has made since, with its fields
SAME = "__same__"  # a field that such an object shares with the object whose place it took
LOST = "__lost__"  # a field that cannot be written, such as a lock
REBOUND = "__rebound__"  # a container that has taken the place of another

Path = tuple[Any, ...]  # the names and keys that lead from a callback to a value


class UnwritableError(Exception):
    """A value is neither plain data nor made of the user's objects."""


class UnreadableError(Exception):
    """A written value cannot be made again. The argument says what is in the way."""


class CallbackValues:
    """Knows the objects that one callback has from the start, and writes its values in terms of those."""

    def __init__(self, owner: Any) -> None:
        self._owner = owner
        self._given: dict[Path, Any] = {(): owner}
        self._paths: dict[int, Path] = {id(owner): ()}
        self._read: dict[int, Any] = {}  # the objects that `read` has made, which are not given
        self._classes: dict[str, type] = {}  # by name, since one that a function defines cannot be looked up
        self.holders: dict[Path, Any] = {(): getattr(owner, "__dict__", {})}  # whose fields are followed
        self.first: dict[Path, Any] = {}  # each of their fields, as it was first written

    def take_as_given(self, prefix: Path = ()) -> None:
        """Notes the objects that the callback has now and did not have before, under that prefix."""
        self._note_parts(self.holders[()], prefix)
        self.first = self.written() | self.first

    def written(self, before: dict[Path, Any] | None = None) -> dict[Path, Any]:
        """Each field of the holders that can be written. `before` has what they held at the start."""
        found = {}
        for place, holder in self.holders.items():
            for key, value in fields_of(holder).items():
                try:
                    found[*place, key] = self._write(value, (before or {}).get((*place, key)), ())
                except UnwritableError:
                    continue
        return found

    def read(self, written: Any) -> Any:
        """Undoes the writing of one value."""
        tag = tag_of(written)
        if tag == GIVEN:
            if written[1] not in self._given:
                raise UnreadableError(f"a {written[2]} that it does not have now")
            return self._given[written[1]]
        if tag == MEMBER:
            return self._read_member(*written[1:])
        if tag == MADE:
            return self._read_object(*written[1:])
        if tag == REBOUND:
            return self.read(written[1])
        if tag == LOST:
            raise UnreadableError(f"a {written[1]}")
        return (
            _mapped(written, lambda _, part: self.read(part)) if _is_container(written) else deepcopy(written)
        )

    def _note_parts(self, holder: Any, place: Path) -> None:
        for key, part in fields_of(holder).items():
            path = (*place, key)
            if len(path) > DEEPEST or not is_plain(key) or is_plain(part) or id(part) in self._paths:
                continue
            self._classes[type(part).__qualname__] = type(part)
            if _is_container(part):
                self._note_parts(part, path)
            elif not isinstance(part, Enum) and id(part) not in self._read:
                self._given[path], self._paths[id(part)] = part, path
                if _is_users_class(type(part)):
                    self.holders[path] = part
                    self._note_parts(part, path)

    def _write(self, value: Any, was: Any, above: tuple[int, ...]) -> Any:
        """`was` is what stood in the value's place at the start, as it was written."""
        kind = type(value)
        if is_plain(value):
            return deepcopy(value)
        if id(value) in self._paths:
            return GIVEN, self._paths[id(value)], kind.__qualname__
        if id(value) in above or len(above) > DEEPEST:
            raise UnwritableError
        above = (*above, id(value))
        if _is_container(value):
            earlier = fields_of(was) if _is_container(was) and not tag_of(was) else {}
            return _mapped(value, lambda key, part: self._write(part, earlier.get(key), above))
        if not (isinstance(value, Enum) or _is_users_class(kind)):
            raise UnwritableError
        self._classes[kind.__qualname__] = kind
        if isinstance(value, Enum):  # flags that are combined have no name of their own
            return (
                MEMBER,
                kind.__module__,
                kind.__qualname__,
                value.value if isinstance(value, Flag) else value.name,
            )
        model = was[1] if tag_of(was) == GIVEN and was[2] == kind.__qualname__ else None
        fields = {key: self._write_field(part, model, key, above) for key, part in fields_of(value).items()}
        return MADE, kind.__module__, kind.__qualname__, model, fields

    def _write_field(
        self, value: Any, model: Path | None, key: str, above: tuple[int, ...]
    ) -> tuple[str, Any]:
        """Adds a digest of the same field in the `model`, the given object that the new one has replaced."""
        path = None if model is None else (*model, key)
        try:
            written = self._write(value, self.first.get(path or ()), above)
        except UnwritableError:
            return "", (LOST, type(value).__qualname__)
        if path not in self.first:
            return "", written
        given = digest_of(self.first[path])
        return ("", (SAME,)) if digest_of(written) == given else (given, written)

    def _read_member(self, module: str, name: str, member: str | int) -> Enum:
        kind = self._class(module, name)
        try:
            if issubclass(kind, Enum):
                return kind(member) if isinstance(member, int) else kind[member]
        except (KeyError, ValueError):
            pass
        raise UnreadableError(f"{member!r} of {name}")

    def _read_object(self, module: str, name: str, model: Path | None, fields: dict[str, Any]) -> Any:
        if not _is_users_class(kind := self._class(module, name)):
            raise UnreadableError(f"a {name}")
        made: Any = object.__new__(kind) if kind is not SimpleNamespace else kind()
        for key, (given, written) in fields.items():
            now = written if model is None else self.first.get((*model, key), written)
            if tag_of(now) == SAME:
                raise UnreadableError(f"a {name} whose {key} it does not have now")
            is_given_anew = given not in ("", digest_of(now))  # which wins, as it does for an attribute
            set_field(made, key, self.read(now if is_given_anew or tag_of(written) == SAME else written))
        self._read[id(made)] = made
        return made

    def _class(self, module: str, name: str) -> type:
        """Imports nothing. The callback's own module is asked first, since a file's module may be renamed."""
        modules = (sys.modules.get(at) for at in (getattr(self._owner, "__module__", ""), module))
        found = (
            reduce(lambda scope, part: getattr(scope, part, None), name.split("."), at) for at in modules
        )
        for kind in (self._classes.get(name), *found):
            if isinstance(kind, type):
                return kind
        raise UnreadableError(f"a {name}, whose class cannot be found")


def tag_of(written: Any) -> str | None:
    """GIVEN, MADE or the like, or None for what stands for itself."""
    is_tagged = type(written) is tuple and written and type(written[0]) is str
    return written[0] if is_tagged and written[0] in (GIVEN, MEMBER, MADE, SAME, LOST, REBOUND) else None


def fields_of(holder: Any) -> dict[Any, Any]:
    """An object's attributes, or a container's entries."""
    if _is_container(holder) or isinstance(holder, dict):
        return holder if isinstance(holder, dict) else dict(enumerate(holder))
    held = {name: getattr(holder, name) for name in _slots(type(holder)) if hasattr(holder, name)}
    return held | getattr(holder, "__dict__", {})


def set_field(holder: Any, key: str, value: Any) -> None:
    if isinstance(holder, dict):
        holder[key] = value
    else:
        object.__setattr__(holder, key, value)  # which a frozen dataclass allows


def is_plain(value: Any, depth: int = 0) -> bool:
    """Whether it holds only numbers, text and arrays, in Python's own containers."""
    if _is_container(value):
        parts = (*value, *value.values()) if isinstance(value, dict) else value
        return depth < 10 and all(is_plain(part, depth + 1) for part in parts)
    if type(value) is np.ndarray:
        return not value.dtype.hasobject
    return type(value) in SCALARS or isinstance(value, np.generic)


def _is_container(value: Any) -> bool:
    return (
        type(value).__module__ in ("builtins", "collections")
        and isinstance(value, dict | list | tuple | set | deque)
        and getattr(value, "default_factory", None) in (None, int, float, list, dict, set)
    )


def _mapped(container: Any, function: Callable[[Any, Any], Any]) -> Any:
    """A container of the same kind, with the function of each part's key and value in that part's place."""
    try:
        if isinstance(container, tuple | set):
            return type(container)(function(None, part) for part in container)
        twin = copy(container)
        twin.clear()
        if isinstance(container, dict):
            for key, part in container.items():
                twin[function(None, key)] = function(key, part)
        else:
            twin.extend(function(*entry) for entry in enumerate(container))
        return twin
    except TypeError:  # an object that was made is written with a dict, so it can be no key
        raise UnwritableError from None


def _is_users_class(kind: type) -> bool:
    """Whether it is the user's, and its instances hold nothing but their attributes."""
    module = kind.__module__
    is_own = module == "__main__" or is_users(module, getattr(sys.modules.get(module), "__file__", None))
    return kind in (SimpleNamespace, Namespace) or (is_own and kind.__new__ is object.__new__)


def _slots(kind: type) -> Iterator[str]:
    for base in kind.__mro__:
        yield from (
            name for name, slot in vars(base).items() if ismemberdescriptor(slot) and name != "__dict__"
        )
