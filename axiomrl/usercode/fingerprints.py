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
from enum import Enum
from functools import cache, partial
from pathlib import PurePath
from types import CodeType, MethodType, SimpleNamespace
from typing import Any

import numpy as np

from axiomrl.usercode.loading import is_users
from axiomrl.usercode.objects import PickledObject

PLAIN = (bool, int, float, str, type(None))
DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)
LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF")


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
    which they hold or refer to, and which no module of the run's has. NAME is `args.size` for a field
    that the code reads, and `args[size]` for each field of what it passes on whole.
    """
    marks = {}
    for setting, paths in named.items():
        if objects := [path.object for path in paths if isinstance(path, PickledObject)]:
            marks[setting] = _mark("".join(_code_of(given) + _values_of(given) for given in objects))
        for number, given in enumerate(objects):
            marks |= {f"{setting} {name}": mark for name, mark in _parts_of(given, "'" * number, set())}
    return marks


def differing(old: dict[str, str], new: dict[str, str]) -> list[str]:
    """The keys whose marks differ. A setting's own mark is coarse, and yields to parts that both have."""

    def has_same_parts(setting: str) -> bool:
        then, now = (
            {key for key in own if key.startswith(f"{setting} ") and "[" not in key} for own in (old, new)
        )
        return bool(now) and then == now

    return [
        key for key in sorted(old.keys() & new.keys()) if old[key] != new[key] and not has_same_parts(key)
    ]


@cache
def mark_of_source(content: bytes) -> str:
    """A mark of what a file does as it is imported, without its comments, docstrings and layout."""
    try:
        tree = ast.parse(content)
        tree.body = [kept for statement in tree.body for kept in _as_imported(statement)]
        for node in ast.walk(tree):
            if isinstance(node, DOCUMENTED) and ast.get_docstring(node, clean=False) is not None:
                del node.body[0]
        return _mark(ast.unparse(tree))  # which differs less between Pythons than the tree does
    except (SyntaxError, ValueError, RecursionError):
        return _mark(repr(content))


def mark_of_value(value: Any) -> str:
    return _hidden(value).removeprefix("#")


def _as_imported(statement: ast.stmt) -> list[ast.stmt]:
    if isinstance(statement, ast.If) and ast.unparse(statement.test) == "__name__ == '__main__'":
        return statement.orelse
    return [statement]


def _parts_of(value: Any, name: str, seen: set[int]) -> Iterator[tuple[str, str]]:
    """Follows an object as far as its pickle does: into whatever cannot be imported."""
    inner: dict[str, Any] = {}
    fields: dict[str, Any] = {}
    if isinstance(value, dict) and id(value) not in seen and all(isinstance(key, str) for key in value):
        fields = value
    elif isinstance(value, np.generic):
        yield name, mark_of_value(value.item())
    elif isinstance(value, Enum):
        yield name, mark_of_value([value.name, *_parts_of(value.value, "", set())])
    elif is_plain(value) or isinstance(value, PurePath | bytes | range | complex):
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
    elif inspect.isfunction(value) or isinstance(value, type):
        yield name, mark_of_value(value.__qualname__)
        return
    elif _is_record(value):
        inner, fields = {"class": type(value)}, _fields_of(value)
    elif not name.strip("'"):
        inner = {"class": type(value)} | _held_by(value)
    seen.add(id(value))
    for form, members in (("{}.{}", inner), ("{}[{}]", fields)):
        for key, held in members.items():
            if not key.startswith("__") or callable(held):
                yield from _parts_of(held, form.format(name, key).lstrip("."), seen)


def _is_importable(value: Any) -> bool:
    module = getattr(value, "__module__", None)
    return module != "__main__" and module in sys.modules and "<" not in value.__qualname__


def _is_record(value: Any) -> bool:
    """Whether it is known by its attributes, as is any instance of a class of the user's."""
    kind = type(value)
    if isinstance(value, Namespace | SimpleNamespace) or is_dataclass(kind) or not _is_importable(kind):
        return True
    return is_users(kind.__module__, getattr(sys.modules[kind.__module__], "__file__", None))


def _fields_of(value: Any) -> dict[Any, Any]:
    if isinstance(value, dict):
        return value
    if isinstance(value, type):  # whose methods may read any of them
        return {name: held for name, held in vars(value).items() if not hasattr(held, "__get__")}
    slots = [
        name
        for kind in type(value).__mro__
        for name, own in vars(kind).items()
        if inspect.ismemberdescriptor(own)
    ]
    names = getattr(value, "_fields", ()) if isinstance(value, tuple) else slots
    return {name: getattr(value, name, None) for name in names} | getattr(value, "__dict__", {})


def _seen_by(function: Any) -> dict[str, Any]:
    """What a function reads of its globals, closed-over variables and defaults."""
    parameters = inspect.signature(function, follow_wrapped=False).parameters
    own = {name: one.default for name, one in parameters.items() if one.default is not one.empty}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it is yet to be set
            own[name] = cell.cell_contents
    codes = [function.__code__]
    seen: dict[str, Any] = {}
    for code in codes:
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        for at, step in enumerate(steps):
            if step.opname in LOADS or ("LOAD_FAST" in step.opname and code is codes[0]):
                scope = function.__globals__ if step.opname in LOADS[:2] else own
                *others, name = step.argval if isinstance(step.argval, tuple) else [step.argval]
                seen |= {other: scope[other] for other in others if other in scope}
                if name in scope:
                    seen |= _read_by(steps[at + 1 :], name, scope[name])
    return seen


def _read_by(steps: list[dis.Instruction], name: str, value: Any) -> dict[str, Any]:
    """The attribute or constant key that those steps read from a value, or else the value itself."""
    first, second = [*steps, *steps][:2]
    is_attribute = first.opname in ("LOAD_ATTR", "LOAD_METHOD")
    if isinstance(value, dict):
        if first.opname == "LOAD_CONST" and (second.opname == "BINARY_SUBSCR" or second.argrepr == "[]"):
            return _read_by(steps[2:], f"{name}.{first.argval}", value.get(first.argval))
        if (
            is_attribute
            and first.argval == "get"
            and second.opname == "LOAD_CONST"
            and second.argval in value
        ):
            return {f"{name}.{second.argval}": value[second.argval]}
    has_fields = isinstance(value, dict | type) or _is_record(value)
    if is_attribute and has_fields and first.argval in (fields := _fields_of(value)):
        return _read_by(steps[1:], f"{name}.{first.argval}", fields[first.argval])
    return {name: value}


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
