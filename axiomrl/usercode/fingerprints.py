"""Tells one version of the user's code from another, and one arm of an experiment from the next.

A file is known by its syntax, and a Python object by its bytecode. An object's pickle would not do, since it
differs between processes. Nor would its source, which a REPL and an unpickled object lack.
"""

import ast
import hashlib
import inspect
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import CodeType
from typing import Any

from axiomrl.usercode.importing import stand_in
from axiomrl.usercode.objects import PickledObject

PLAIN = (bool, int, float, str, type(None))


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


def fingerprints(paths: dict[str, list[str]]) -> dict[str, str]:
    """For each setting that is an object or names a file: a mark that changes with what that code does."""
    described = {name: "".join(map(_described, paths[name])) for name in paths}
    return {name: _mark(text) for name, text in described.items() if text}


def syntax_of(file: Path) -> str:
    """What a file does, without its comments and layout."""
    return ast.dump(ast.parse(file.read_bytes()))


def _mark(text: str) -> str:
    return f"{zlib.crc32(text.encode(errors='replace')):08x}"


def _described(path: str) -> str:
    if isinstance(path, PickledObject):
        return _code_of(path.object) + _values_of(path.object)
    file = Path(stand_in(path.rpartition(":")[0]))
    return syntax_of(file) if file.suffix == ".py" and file.is_file() else ""


def _code_of(value: Any, show: Callable[[Any], str] = repr) -> str:
    if isinstance(value, partial):
        keywords = [f"{name}={_code_of(argument, show)}" for name, argument in value.keywords.items()]
        arguments = [_code_of(argument, show) for argument in value.args]
        return f"{_code_of(value.func, show)}({', '.join([*arguments, *keywords])})"
    if _is_plain(value):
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
    return {name: held[name] for name in held if _is_plain(held[name]) and not name.startswith("__")}


def _is_plain(value: Any) -> bool:
    if not isinstance(value, dict | list | tuple):
        return isinstance(value, PLAIN)
    items = value.values() if isinstance(value, dict) else value
    return len(items) < 50 and all(isinstance(item, PLAIN) for item in items)
