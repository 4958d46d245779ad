"""Describes a run's Python objects, whose names alone would not tell two arms of an experiment apart."""

import ast
import inspect
import zlib
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import CodeType
from typing import Any

from axiomrl.config.settings import Config
from axiomrl.usercode.files import naming_code, paths_in
from axiomrl.usercode.importing import stand_in
from axiomrl.usercode.objects import PickledObject

PLAIN = (bool, int, float, str, type(None))


def describe_code(config: Config, callbacks: Iterable[Any]) -> dict[str, str]:
    """`code` is the same for the same functions and arguments, in any process. `values` is what they hold."""
    objects = [("callback", each) for each in callbacks]
    for name, given in config.given().items():
        listed = given if isinstance(given, tuple) else [getattr(given, "text", given)]
        objects += [(name, each.object) for each in listed if isinstance(each, PickledObject)]
    return (
        {
            "code": ", ".join(f"{name} {_code_of(each)}" for name, each in objects),
            "values": ", ".join(filter(None, (_values_of(each) for _, each in objects))),
        }
        if objects
        else {}
    )


def fingerprints(config: Config) -> dict[str, str]:
    """For each setting that is an object or names a file: a mark that changes with what that code does."""
    found = {}
    for name in naming_code(config):
        if described := "".join(map(_described, paths_in(getattr(config, name)))):
            found[name] = f"{zlib.crc32(described.encode(errors='replace')):08x}"
    return found


def _described(path: str) -> str:
    if isinstance(path, PickledObject):
        return _code_of(path.object) + _values_of(path.object)
    file = Path(stand_in(path.rpartition(":")[0]))
    return ast.dump(ast.parse(file.read_bytes())) if file.suffix == ".py" and file.is_file() else ""


def _code_of(value: Any) -> str:
    if isinstance(value, partial):
        keywords = [f"{name}={_code_of(each)}" for name, each in value.keywords.items()]
        return f"{_code_of(value.func)}({', '.join([*map(_code_of, value.args), *keywords])})"
    if _is_plain(value):
        return repr(value)
    owner = value if hasattr(value, "__name__") else type(value)
    functions = vars(owner).values() if isinstance(owner, type) else [owner]
    codes = [_constants(each.__code__) for each in functions if hasattr(each, "__code__")]
    return f"{owner.__name__.strip('<>')}#{zlib.crc32(repr(codes).encode()):08x}"


def _constants(code: CodeType) -> list[Any]:
    """What it does, apart from where it was written."""
    inner = [_constants(each) if isinstance(each, CodeType) else each for each in code.co_consts]
    return [
        code.co_code,
        code.co_names,
        [sorted(map(repr, each)) if isinstance(each, frozenset) else each for each in inner],
    ]


def _values_of(value: Any) -> str:
    held = dict(getattr(value, "__dict__", {}))
    if inspect.isfunction(value):
        with suppress(ValueError):  # a variable that it refers to is yet to be set
            seen = inspect.getclosurevars(value)
            held |= {**seen.globals, **seen.nonlocals}
        held |= {name: each.default for name, each in inspect.signature(value).parameters.items()}
    return " ".join(
        f"{name}={each!r}"[:200]
        for name, each in held.items()
        if _is_plain(each) and not name.startswith("__")
    )


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return len(value) < 50 and all(
            isinstance(each, PLAIN) for each in (value.values() if isinstance(value, dict) else value)
        )
    return isinstance(value, PLAIN)
