"""Walks nested Gymnasium spaces, and the values that belong to them."""

import sys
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


def is_jax(value: Any) -> bool:
    """Whether it is a JAX array."""
    return "jax" in sys.modules and isinstance(value, sys.modules["jax"].Array)


def is_tensor(value: Any) -> bool:
    """Whether it is a torch tensor or a JAX array."""
    return hasattr(value, "detach") or is_jax(value)


def as_tensors_like(action: Any, observed: Any) -> Any:
    """An env that gives tensors takes them too, on the same device. `action` is a nest of NumPy arrays."""
    if not is_tensor(observed):
        return action
    if isinstance(action, dict):
        return {key: as_tensors_like(part, observed) for key, part in action.items()}
    if isinstance(action, tuple):
        return tuple(as_tensors_like(part, observed) for part in action)
    if is_jax(observed):
        return sys.modules["jax"].device_put(action, observed.device)
    return sys.modules["torch"].as_tensor(action, device=observed.device)
