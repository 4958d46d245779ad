"""Looks through an env's wrappers: to read and set attributes, and to tell one env from another."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from functools import cache
from typing import Any
from weakref import WeakValueDictionary

from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from axiomrl.errors import EnvError, nearest

log = logging.getLogger(__name__)
SAME_OBJECT = "gives the same object each time it is called, but each env must be a new one"
_open: "WeakValueDictionary[int, Any]" = WeakValueDictionary()  # each env in this process, by its core's id


def set_attributes(env: Any, attributes: dict[str, Any]) -> None:
    """Sets each on the outermost layer that has it, or else on the envs inside a Gymnasium vector env."""
    for name, value in attributes.items():
        layer = _owner(env, name)
        if name in dir(layer):
            setattr(layer, name, deepcopy(value))
        elif has_attribute(env, name):
            layer.set_attr(name, [deepcopy(value) for _ in range(layer.num_envs)])
        else:
            _warn_once(type(layer).__name__, name)


def has_attribute(env: Any, name: str) -> bool:
    """Whether `set_attributes` has a place for it. Gymnasium's vector envs would make any attribute."""
    layer = _owner(env, name)
    if name not in dir(layer) and isinstance(layer, SyncVectorEnv | AsyncVectorEnv):
        return any(layer.call("has_wrapper_attr", name))
    return name in dir(layer) or hasattr(layer, "set_attr")


def describe_missing(env: Any, name: str) -> str:
    first = next(iter(inner_envs(env)), env)
    known = [own for layer in layers_of(first) for own in dir(layer)]
    return f"{type(_core(first)).__name__} and its wrappers have no attribute {name!r}{nearest(name, known)}"


def get_attribute(env: Any, name: str) -> Any:
    """Reads it from where `set_attributes` would put it. A tensor comes to the CPU."""
    layer, core = _owner(env, name), _core(env)
    if name not in dir(layer) and not hasattr(core, "get_attr"):
        raise AttributeError(f"{type(core).__name__} and its wrappers have no attribute {name!r}")
    value = getattr(layer, name) if name in dir(layer) else core.get_attr(name)[0]
    return value.detach().cpu() if hasattr(value, "detach") else value


def layers_of(env: Any) -> Iterator[Any]:
    """The env's wrappers from the outside in, and then the env itself."""
    with suppress(AttributeError):
        while True:
            yield env
            # Not `__getattr__`, which wrappers pass on; nor `__dict__`, after which CPython reads slower.
            env = object.__getattribute__(env, "env")


def inner_envs(env: Any) -> list[Any]:
    """The envs that a Gymnasium vector env steps in this process. Any other env has none."""
    core = _core(env)
    return list(core.envs) if isinstance(core, SyncVectorEnv) else []


def _owner(env: Any, name: str) -> Any:
    """The outermost layer that has the attribute, or else the innermost."""
    # By dir, since some wrappers pass reads on, but keep what is written.
    while name not in dir(env) and hasattr(env, "env"):
        env = env.env
    return env


def _core(env: Any) -> Any:
    return getattr(env, "unwrapped", env)


@cache
def _warn_once(env: str, name: str) -> None:
    log.warning("%s and its wrappers have no attribute %r, so it was not set.", env, name)


def note_instance(env: Any, name: str) -> Any:
    """Returns the env, unless one that is still open has the same core."""
    core = id(_core(env))
    inner = inner_envs(env)
    if core in _open or len({id(_core(single)) for single in inner}) < len(inner):
        raise EnvError(f"{name} {SAME_OBJECT}")
    with suppress(TypeError):  # it cannot be referred to weakly
        _open[core] = env
    return env


def forget_instance(env: Any) -> None:
    _open.pop(id(_core(env)), None)
