"""Walks nested Gymnasium spaces and their values, which may be NumPy arrays, tensors or JAX arrays.

It imports neither torch nor JAX.
"""

import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from axiomrl.errors import SettingsError

KeyPath = tuple[str | int, ...]
CHOICE_SPACES = (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def leaves(space: spaces.Space, path: KeyPath = ()) -> Iterator[tuple[KeyPath, spaces.Space]]:
    """Each space inside a nest of Dicts and Tuples, in the declared order, with the keys that lead to it."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        children = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        for key, child in children:
            yield from leaves(child, (*path, key))
    else:
        yield path, space


def map_leaves(function: Callable[[Any], Any], nest: Any) -> Any:
    """Applies the function to each leaf of nested dicts and sequences, or of Dict and Tuple spaces."""
    if isinstance(nest, dict | spaces.Dict):
        return {key: map_leaves(function, child) for key, child in nest.items()}
    if isinstance(nest, tuple | list | spaces.Tuple):
        return tuple(map_leaves(function, child) for child in nest)
    return function(nest)


def values_in(nest: Any) -> list[Any]:
    """The leaves of nested dicts and sequences."""
    found: list[Any] = []
    map_leaves(found.append, nest)
    return found


def pick(value: Any, path: KeyPath) -> Any:
    for key in path:
        value = value[key]
    return value


def nested(leaves: dict[KeyPath, Any]) -> Any:
    """Builds the dicts and tuples that hold these leaves, which are given by their paths."""
    if () in leaves:
        return leaves[()]
    keys = dict.fromkeys(path[0] for path in leaves)
    children = {
        key: nested({path[1:]: leaf for path, leaf in leaves.items() if path[0] == key}) for key in keys
    }
    return tuple(children.values()) if list(keys) == list(range(len(keys))) else children


def under_key(nest: Any, key: str) -> Any:
    """What nested mappings hold under a key such as outer.inner, or None."""
    for name in key.split("."):
        nest = nest.get(name) if hasattr(nest, "get") else None
    return nest


def spell(root: str, path: KeyPath) -> str:
    """Writes a path as Python would: observation["lidar"][0]."""
    return root + "".join(f'["{key}"]' if isinstance(key, str) else f"[{key}]" for key in path)


def choices(space: spaces.Space) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """For each element of a discrete space: how many values it has, and the first of them."""
    if isinstance(space, spaces.MultiBinary):
        count = int(np.prod(space.shape))
        return (2,) * count, (0,) * count
    assert isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
    sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return tuple(np.ravel(sizes).tolist()), tuple(np.ravel(space.start).tolist())


def unsupported(root: str, path: KeyPath, space: spaces.Space) -> SettingsError:
    return SettingsError(
        f"{spell(root, path)} is a {type(space).__name__} space, which cannot be handled. Use --wrappers to "
        "turn it into Box, Discrete, MultiDiscrete or MultiBinary spaces, in any nest of Dict and Tuple."
    )


def is_jax(value: Any) -> bool:
    return "jax" in sys.modules and isinstance(value, sys.modules["jax"].Array)


def is_tensor(value: Any) -> bool:
    return hasattr(value, "detach") or is_jax(value)


def library_of(array: Any) -> Any:
    """The module of an array or a tensor, for the functions that NumPy and torch share."""
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def as_numpy(value: Any) -> Any:
    return value.detach().cpu().numpy() if hasattr(value, "detach") else value


def as_tensors_like(action: Any, observed: Any) -> Any:
    """Converts a nest of arrays for an env that gives tensors, since it takes them too, on that device."""
    if is_jax(observed):
        return sys.modules["jax"].device_put(action, observed.device)
    if is_tensor(observed):
        return map_leaves(lambda part: sys.modules["torch"].as_tensor(part, device=observed.device), action)
    return action
