"""Tells one version of the user's code from another, and one arm of an experiment from the next.

A file is known by its syntax, and a Python object by its bytecode. An object's pickle would not do, since it
differs between processes. Nor would its source, which a REPL and an unpickled object lack.
"""

import ast
import dis
import hashlib
import inspect
import sys
import zlib
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import is_dataclass
from functools import cache, partial
from types import CodeType, MethodType, SimpleNamespace
from typing import Any

import numpy as np

from axiomrl.usercode.objects import PickledObject

PLAIN = (bool, int, float, str, type(None))
DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


def describe_code(paths: dict[str, list[str]], callbacks: Iterable[Any]) -> dict[str, str]:
    """The content of code.json, for the objects among those settings' paths. It is empty if there are none.

    `code` is the same for the same functions and arguments, in any process. `values` is what they hold.
    Any text may be a secret, so it appears as a mark, and so does the value of a global.
    """
    objects = [("callback", callback) for callback in callbacks]
    objects += [
        (name, path.object) for name in paths for path in paths[name] if isinstance(path, PickledObject)
    ]
    code = ", ".join(f"{name} {_code_of(given, _public)}" for name, given in objects)
    values = ", ".join(filter(None, (_public_values_of(given) for _, given in objects)))
    return {"code": code, "values": values} if objects else {}


def fingerprints(named: dict[str, list[str]]) -> dict[str, str]:
    """Marks that change with what the objects among those settings do.

    A setting's name has the mark of its objects. `SETTING NAME` has that of a function, a class or a value
    which they hold or refer to, and which no module of the run's has.
    """
    marks = {}
    for setting, paths in named.items():
        if objects := [path.object for path in paths if isinstance(path, PickledObject)]:
            marks[setting] = _mark("".join(_code_of(given) + _values_of(given) for given in objects))
        for number, given in enumerate(objects):
            marks |= {f"{setting} {name}": mark for name, mark in _parts_of(given, "'" * number, set())}
    return marks


@cache
def mark_of_source(content: bytes) -> str:
    """A mark of what a file does, without its comments, docstrings and layout."""
    try:
        tree = ast.parse(content)
        for node in ast.walk(tree):
            if isinstance(node, DOCUMENTED) and ast.get_docstring(node, clean=False) is not None:
                del node.body[0]
        return _mark(ast.unparse(tree))  # which differs less between Pythons than the tree does
    except (SyntaxError, ValueError, RecursionError):
        return _mark(repr(content))


def mark_of_value(value: Any) -> str:
    return _hidden(value).removeprefix("#")


def _parts_of(value: Any, name: str, seen: set[int]) -> Iterator[tuple[str, str]]:
    """Follows an object as far as its pickle does: into whatever cannot be imported."""
    inner: dict[str, Any] = {}
    if isinstance(value, dict) and id(value) not in seen and all(isinstance(key, str) for key in value):
        inner = value
    elif is_plain(value):
        yield name, mark_of_value(value)
    elif id(value) in seen or inspect.ismodule(value):
        return
    elif isinstance(value, list | tuple | np.ndarray):
        seen.add(id(value))
        items = [value.tobytes()] if isinstance(value, np.ndarray) and not value.dtype.hasobject else value
        yield (
            name,
            mark_of_value([one if type(one) is bytes else [*_parts_of(one, "", seen)] for one in items]),
        )
    elif isinstance(value, partial):
        inner = {
            "function": value.func,
            **{str(at): one for at, one in enumerate(value.args)},
            **value.keywords,
        }
    elif isinstance(value, staticmethod | classmethod | MethodType | property):
        inner = {"function": getattr(value, "fget", None) or value.__func__}  # type: ignore[union-attr]
    elif inspect.isfunction(value) and not _is_importable(value):
        yield f"{name}()", _mark(repr(_placeless(value.__code__)))
        inner = _seen_by(value)
    elif isinstance(value, type) and not _is_importable(value):
        inner = {base.__name__: base for base in value.__bases__} | dict(vars(value))
    elif (
        isinstance(value, Namespace | SimpleNamespace)
        or is_dataclass(type(value))
        or not _is_importable(type(value))
    ):
        inner = {"class": type(value), **getattr(value, "__dict__", {})}
    seen.add(id(value))
    for key, held in inner.items():
        if not key.startswith("__") or callable(held):
            yield from _parts_of(held, f"{name}.{key}".lstrip("."), seen)


def _is_importable(value: Any) -> bool:
    module = getattr(value, "__module__", None)
    return module != "__main__" and module in sys.modules and "<" not in value.__qualname__


def _seen_by(function: Any) -> dict[str, Any]:
    """The globals, closed-over variables and defaults of a function."""
    codes = [function.__code__]
    seen: dict[str, Any] = {}
    for code in codes:
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
        read = (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
        seen |= {name: function.__globals__[name] for name in read if name in function.__globals__}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it is yet to be set
            seen[name] = cell.cell_contents
    parameters = inspect.signature(function, follow_wrapped=False).parameters
    return seen | {name: own.default for name, own in parameters.items() if own.default is not own.empty}


def _mark(text: str) -> str:
    return f"{zlib.crc32(text.encode(errors='replace')):08x}"


def _code_of(value: Any, show: Callable[[Any], str] = repr) -> str:
    if isinstance(value, partial):
        keywords = [f"{name}={_code_of(argument, show)}" for name, argument in value.keywords.items()]
        arguments = [_code_of(argument, show) for argument in value.args]
        return f"{_code_of(value.func, show)}({', '.join([*arguments, *keywords])})"
    if is_plain(value):
        return show(value)
    owner = value if hasattr(value, "__name__") else type(value)
    members = vars(owner).values() if isinstance(owner, type) else [owner]
    codes = [_placeless(member.__code__) for member in members if hasattr(member, "__code__")]
    return f"{owner.__name__.strip('<>')}#{_mark(repr(codes))}"


def _placeless(value: Any) -> Any:
    """A code object, or one of its constants, without its place in a file or the order of a set."""
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, list(map(_placeless, value.co_consts))]
    return sorted(map(repr, value)) if isinstance(value, frozenset) else value


def _values_of(value: Any) -> str:
    return " ".join(f"{name}={held!r}"[:200] for name, held in _held_by(value).items())


def _public_values_of(value: Any) -> str:
    scope = getattr(value, "__globals__", {})
    return " ".join(
        f"{name}={_hidden(held) if name in scope else _public(held)}"[:200]
        for name, held in _held_by(value).items()
    )


def _public(value: Any) -> str:
    return _hidden(value) if "'" in repr(value) or '"' in repr(value) else repr(value)


def _hidden(value: Any) -> str:
    """A mark that tells values apart, and is too short to give a secret away."""
    return f"#{hashlib.sha256(repr(value).encode(errors='replace')).hexdigest()[:6]}"


def _held_by(value: Any) -> dict[str, Any]:
    held = dict(getattr(value, "__dict__", {}))
    if inspect.isfunction(value):
        with suppress(ValueError):  # a variable that it refers to is yet to be set
            seen = inspect.getclosurevars(value)
            held |= {**seen.globals, **seen.nonlocals}
        held |= {name: parameter.default for name, parameter in inspect.signature(value).parameters.items()}
    return {name: held[name] for name in held if is_plain(held[name]) and not name.startswith("__")}


def is_plain(value: Any) -> bool:
    if not isinstance(value, dict | list | tuple):
        return isinstance(value, PLAIN)
    items = value.values() if isinstance(value, dict) else value
    return len(items) < 50 and all(isinstance(item, PLAIN) for item in items)
