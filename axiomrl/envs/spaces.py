"""Walks nested Gymnasium spaces, and the values that belong to them."""

from collections.abc import Iterator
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


def pick(value: Any, path: KeyPath) -> Any:
    """What lies at that path in nested dicts and tuples."""
    for key in path:
        value = value[key]
    return value


def spell(root: str, path: KeyPath) -> str:
    """As Python would write it: observation["lidar"][0]."""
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
    """The error for a space that cannot be handled, which says what to do."""
    return SettingsError(
        f"{spell(root, path)} is a {type(space).__name__} space, which cannot be handled. Use --wrappers to "
        "turn it into Box, Discrete, MultiDiscrete or MultiBinary spaces, in any nest of Dict and Tuple."
    )
