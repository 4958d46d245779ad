"""Finds what looks like an action mask and is not used as one. It is refused until --mask-key settles it."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from axiomrl.envs.spaces.layout import Layout
from axiomrl.envs.spaces.nests import KeyPath, as_numpy, spell

_ALLOWED = "legal|valid|avail|allow|possible|feasible|mask"
MASK_NAME = re.compile(rf"(action|move)s?_?mask|({_ALLOWED})[a-z]*_?(action|move)", re.IGNORECASE)
_LIKELY_NAME = re.compile(_ALLOWED, re.IGNORECASE)


class Unused(NamedTuple):
    name: str  # as messages call it
    key: str  # as --mask-key does


def unused_mask(layout: Layout, holder: Any, root: str, envs: int = 0) -> Unused | None:
    """Searches an observation or an info: of so many `envs`, or with 0 of a single one.

    An entry counts if it is named as a mask is, or if it has a flag for each option and a likely name.
    In an info, which the policy does not see, bools count under any name.
    """
    options = sum(layout.actions.choice_sizes)
    if layout.mask_source or not (layout.mask_key and options):
        return None
    for path, value in _entries(holder):
        key, values = str(path[-1]), _as_array(value)
        if values is None or values.ndim <= (envs > 0 and values.dtype != object):
            continue
        fits = math.prod(values.shape) == options * max(envs, 1)
        is_hidden = root == "info" and str(values.dtype).endswith("bool")
        if MASK_NAME.search(key) or (
            fits and (is_hidden or (_LIKELY_NAME.search(key) and _is_flags(values)))
        ):
            return Unused(spell(root, path), ".".join(map(str, path)))
    return None


def _entries(nest: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    for key, value in nest.items() if isinstance(nest, Mapping) else ():
        if not str(key).startswith(("_", "final_", "terminal_")):
            yield (*path, key), value
            yield from _entries(value, (*path, key))


def _as_array(value: Any) -> Any:
    """An array or a tensor as it is. Any other collection becomes one, of objects if it is ragged."""
    if not isinstance(value, list | tuple | set | Mapping):
        return value if hasattr(value, "ndim") else None
    try:
        return np.array(list(value))
    except (ValueError, TypeError, RuntimeError):
        return np.empty(len(value), object)


def _is_flags(values: Any) -> bool:
    return values.dtype != object and bool(np.isin(as_numpy(values), (0, 1)).all())
