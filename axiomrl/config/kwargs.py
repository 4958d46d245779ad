"""An env's arguments as JSON, which every file of a run can hold.

Tuples, and keys that are not text, are spelled out. `(1, 2)` is held as `{"<tuple>": [1, 2]}`, and
`{3: "a"}` as `{"<items>": [[3, "a"]]}`.
"""

from typing import Any

TUPLE, ITEMS = "<tuple>", "<items>"


def encoded(value: Any, name: str = "") -> Any:
    """Returns JSON that `decoded` turns back. Raises ValueError for a value that has none, by its `name`."""
    if isinstance(value, dict):
        if all(isinstance(key, str) for key in value):
            return {key: encoded(item, f"{name}.{key}" if name else key) for key, item in value.items()}
        if not name:
            raise ValueError("its own keys are the names of arguments, and so must be text")
        return {ITEMS: [[encoded(key, name), encoded(item, f"{name}.{key}")] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        items = [encoded(item, f"{name}.{place}") for place, item in enumerate(value)]
        return items if isinstance(value, list) else {TUPLE: items}
    if getattr(value, "shape", None) == ():  # one of NumPy's numbers
        value = value.item()
    if not isinstance(value, str | int | float | None):
        raise ValueError(
            f"{name} is of the type {type(value).__name__}, which a run cannot store. "
            "Pass it to the env in a function, and give that as the env"
        )
    return float(value) if isinstance(value, float) else value


def decoded(value: Any) -> Any:
    """A copy of the value as the user gave it."""
    if isinstance(value, list):
        return [decoded(item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.keys() == {TUPLE}:
        return tuple(decoded(value[TUPLE]))
    if value.keys() == {ITEMS}:
        return dict(decoded(value[ITEMS]))
    return {key: decoded(item) for key, item in value.items()}
