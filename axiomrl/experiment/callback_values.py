"""Pickles the values of a callback's attributes, without the objects that the callback started with.

Those objects may hold secrets or locks, and other code may refer to them. So a pickle names each by its path
from the callback, and a resume finds it there again. The user's classes and functions are named too, and
nothing else but plain data may be in a pickle. Loading one therefore runs no code of its author's.
"""

import hashlib
import io
import pickle
import random
import sys
from argparse import Namespace
from collections import deque
from copy import deepcopy
from datetime import date, timedelta, timezone
from enum import Enum, Flag
from functools import reduce
from inspect import isfunction, ismemberdescriptor
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any

import numpy as np

from axiomrl.usercode.loading import is_users
from axiomrl.usercode.pickles import PlainData

# These are pickled as they are, even if the callback started with them.
SCALARS = int | float | complex | str | bytes | None | np.generic
CONSTANTS = SCALARS | range | PurePath | date | timedelta | timezone | np.dtype
DEEPEST = 30  # objects that lie deeper than this in a callback are not looked into

Path = tuple[Any, ...]  # the names and keys that lead from a callback to a value


class UnwritableError(Exception):
    """A value holds something like a lock. `is_own` says whether it also holds the user's objects."""

    def __init__(self, why: str, is_own: bool) -> None:
        super().__init__(why)
        self.is_own = is_own


class UnreadableError(Exception):
    """A pickle names something that cannot be found now."""


class CallbackObjects:
    """The objects that one callback starts with, by their paths.

    The `holders` among them are the callback itself, the user's objects, and dicts, lists, sets and deques.
    """

    def __init__(self, owner: Any) -> None:
        self._owner = owner
        self.by_path: dict[str, Any] = {repr(()): owner}  # each path as text, which is how a pickle holds it
        self.paths: dict[int, Path] = {id(owner): ()}
        self.holders: dict[Path, Any] = {(): owner}
        self.texts: dict[tuple[type, str, int], Path] = {}  # by the class and field that hold them, and id
        self.classes: dict[str, type] = {}  # by name, since one that a function defines cannot be looked up
        self._loaded: dict[int, Any] = {}

    def note(self, prefix: Path = ()) -> None:
        """Adds the objects that the callback has gained, under that prefix, except those that were loaded."""
        seen = {id(self._owner)}

        def visit(holder: Any, place: Path) -> None:
            is_new_object = self.paths.get(id(holder)) == place and is_own_object(holder)
            # Lists come first, so that a stage is known by its place in a list, and not as the current one.
            parts = sorted(enumerate(_parts(holder).items()), key=lambda part: _rank(part[1][1]))
            for index, (key, part) in parts:
                path = (*place, key if type(key) in (str, int) else (index,))
                if is_new_object and type(part) in (str, bytes):
                    self.texts.setdefault((type(holder), key, id(part)), path)
                    self.by_path.setdefault(repr(path), part)
                elif isinstance(part, Enum | type):
                    kind = part if isinstance(part, type) else type(part)
                    self.classes[kind.__qualname__] = kind
                elif not (isinstance(part, CONSTANTS) or changes_in_place(part) or id(part) in seen):
                    seen.add(id(part))
                    if self._add(part, path) and len(path) < DEEPEST:
                        visit(part, path)

        visit(self._owner, prefix)

    def _add(self, part: Any, path: Path) -> bool:
        """Returns whether it has parts of its own to look into."""
        self.classes[type(part).__qualname__] = type(part)
        if isinstance(part, tuple | frozenset):
            return True
        is_holder = isinstance(part, dict | list | set | deque) or is_own_object(part)
        if id(part) not in self.paths and id(part) not in self._loaded:
            self.by_path[repr(path)], self.paths[id(part)] = part, path
            if is_holder:
                self.holders[path] = part
        return is_holder

    def dumps(self, value: Any) -> bytes:
        """Raises UnwritableError unless `loads` can undo it."""
        pickler = _Pickler(content := io.BytesIO(), self)
        try:
            pickler.dump(value)
            _Unpickler(content.getvalue(), self).load()
        except Exception as error:
            raise UnwritableError(f"something that cannot be saved ({error})", pickler.has_own) from None
        return content.getvalue()

    def loads(self, content: bytes) -> Any:
        unpickler = _Unpickler(content, self)
        try:
            value = deepcopy(unpickler.load(), copies := dict(unpickler.stand_ins))
        except UnreadableError:
            raise
        except Exception as error:  # a class has been edited
            raise UnreadableError(f"an object that cannot be made now ({error})") from None
        self._loaded |= {id(made): made for made in copies.values()}
        return value

    def digest(self, value: Any, into_holders: bool = False) -> str | None:
        """Tells a value from others, also in another process. None if it cannot be pickled."""
        pickler = _Digester(content := io.BytesIO(), self, into_holders)
        try:
            pickler.dump(value)
        except Exception:
            return None
        return hashlib.sha256(content.getvalue()).hexdigest()[:16]

    def find(self, module: str, name: str) -> Any:
        """A class or a function of the user's, or None. It imports nothing."""
        # The callback's own module is asked first, since the module of a file may have been renamed.
        modules = (sys.modules.get(at) for at in (getattr(self._owner, "__module__", ""), module))
        named = (
            reduce(lambda scope, part: getattr(scope, part, None), name.split("."), at) for at in modules
        )
        return next((found for found in (self.classes.get(name), *named) if _is_named(found)), None)


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, objects: CallbackObjects) -> None:
        super().__init__(file)
        self.objects = objects
        self.has_own = False
        self._texts: dict[int, Path] = {}

    def persistent_id(self, value: Any) -> Any:
        objects = self.objects
        if (path := objects.paths.get(id(value), self._texts.get(id(value)))) is not None:
            return ["object", repr(path), type(value).__qualname__]
        if isinstance(value, Enum):  # flags that are combined have no name of their own
            return ["member", type(value), value.value if isinstance(value, Flag) else value.name]
        if _is_named(value):
            self.has_own = True
            if isinstance(value, type):
                objects.classes[value.__qualname__] = value
            if objects.find(value.__module__, value.__qualname__) is value:
                return ["name", value.__module__, value.__qualname__]
        elif is_own_object(value):
            self.has_own = True
            # A changed copy of an object must not give away the texts that it has taken from the original.
            for key, part in fields_of(value).items():
                if path := objects.texts.get((type(value), key, id(part))):
                    self._texts[id(part)] = path
        return None


class _Digester(_Pickler):
    def __init__(self, file: io.BytesIO, objects: CallbackObjects, into_holders: bool) -> None:
        super().__init__(file, objects)
        self.fast = True  # so that it does not matter which equal parts are the same object
        self._into_holders = into_holders

    def persistent_id(self, value: Any) -> Any:
        path = self.objects.paths.get(id(value))
        if path is not None and not (self._into_holders and path and path in self.objects.holders):
            return super().persistent_id(value)
        if isinstance(value, set | frozenset):  # whose order differs from one process to the next
            return sorted(str(self.objects.digest(part, self._into_holders)) for part in value)
        if _is_tensor(value):  # whose pickle holds its address
            return value.tolist()
        return super().persistent_id(value) if isinstance(value, Enum) or _is_named(value) else None


class _Unpickler(PlainData):
    """Loads a stand-in for each object and function that a pickle names, so that it cannot call them."""

    def __init__(self, content: bytes, objects: CallbackObjects) -> None:
        super().__init__(content)
        self._objects = objects
        self._stand_ins: list[object] = []  # which keeps their ids taken
        self.stand_ins: dict[int, Any] = {}

    def persistent_load(self, named: Any) -> Any:
        kind, where, name = named
        if kind == "member":
            return where(name) if isinstance(name, int) else where[name]
        found = self._objects.by_path.get(where) if kind == "object" else self._objects.find(where, name)
        if found is None:
            raise UnreadableError(f"a {name} that cannot be found now")
        if kind == "name" and isinstance(found, type):
            return found
        self._stand_ins.append(stand_in := object())
        self.stand_ins[id(stand_in)] = found
        return stand_in


def fields_of(holder: Any) -> dict[Any, Any]:
    """A dict's entries, or an object's attributes."""
    if isinstance(holder, dict):
        return holder
    kinds = type(holder).__mro__ if is_own_object(holder) else ()
    slots = (name for kind in kinds for name, slot in vars(kind).items() if ismemberdescriptor(slot))
    held = {name: getattr(holder, name) for name in slots if name != "__dict__" and hasattr(holder, name)}
    return held | dict(getattr(holder, "__dict__", {}))


def is_own_object(value: Any) -> bool:
    """Whether its class is the user's, and it holds nothing but its attributes."""
    kind = type(value)
    return kind is SimpleNamespace or (kind.__new__ is object.__new__ and _is_named(kind))


def changes_in_place(value: Any) -> bool:
    """Whether it is plain data that can change without being replaced."""
    return isinstance(value, np.ndarray | np.random.Generator | random.Random) or _is_tensor(value)


def _is_tensor(value: Any) -> bool:
    return (type(value).__module__, type(value).__name__) == ("torch", "Tensor") and not value.requires_grad


def _is_named(value: Any) -> bool:
    """Whether it is an Enum, or a class or a function of the user's."""
    if not (isinstance(value, type) or isfunction(value)):
        return False
    module = value.__module__
    is_own = module == "__main__" or is_users(str(module), getattr(sys.modules.get(module), "__file__", None))
    return is_own or value is Namespace or (isinstance(value, type) and issubclass(value, Enum))


def _parts(holder: Any) -> dict[Any, Any]:
    if isinstance(holder, set | frozenset):  # whose parts have no places
        return {}
    return dict(enumerate(holder)) if isinstance(holder, list | tuple | deque) else fields_of(holder)


def _rank(part: Any) -> int:
    return 0 if isinstance(part, list | tuple | deque) else 1 if isinstance(part, dict) else 2
