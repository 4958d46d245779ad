"""Sets attributes of an env, through its wrappers."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from functools import cache
from typing import Any
from weakref import WeakValueDictionary

from gymnasium.vector import SyncVectorEnv

from axiomrl.errors import EnvError

log = logging.getLogger(__name__)
SAME_OBJECT = "gives the same object each time it is called, but each env must be a new one"
_open: "WeakValueDictionary[int, Any]" = WeakValueDictionary()  # each env in this process, by its core's id


def set_attributes(env: Any, attributes: dict[str, Any]) -> None:
    """Each goes to the outermost layer that has it, or else to the envs inside a Gymnasium vector env."""
    for name, value in attributes.items():
        layer = env
        while not _owns(layer, name) and hasattr(layer, "env"):
            layer = layer.env
        if _owns(layer, name):
            setattr(layer, name, deepcopy(value))
        elif hasattr(layer, "set_attr"):
            layer.set_attr(name, [deepcopy(value) for _ in range(layer.num_envs)])
        else:
            _warn_once(type(layer).__name__, name)


def get_attribute(env: Any, name: str) -> Any:
    """From where `set_attributes` would put it. A tensor comes to the CPU."""
    layer = next((each for each in layers_of(env) if _owns(each, name)), None)
    core = getattr(env, "unwrapped", env)
    if layer is None and not hasattr(core, "get_attr"):
        raise AttributeError(f"{type(core).__name__} and its wrappers have no attribute {name!r}")
    value = core.get_attr(name)[0] if layer is None else getattr(layer, name)
    return value.detach().cpu() if hasattr(value, "detach") else value


def layers_of(env: Any) -> Iterator[Any]:
    """The env's wrappers from the outside in, and then the env itself."""
    with suppress(AttributeError):
        while True:
            yield env
            # Not `__getattr__`, which wrappers pass on; nor `__dict__`, after which CPython reads slower.
            env = object.__getattribute__(env, "env")


def inner_envs(env: Any) -> list[Any]:
    """Those that a Gymnasium vector env steps in this process. Any other env has none."""
    core = getattr(env, "unwrapped", env)
    return list(core.envs) if isinstance(core, SyncVectorEnv) else []


def _owns(layer: Any, name: str) -> bool:
    return name in dir(layer)  # some wrappers pass reads on, but keep what is written


@cache
def _warn_once(env: str, name: str) -> None:
    log.warning("%s and its wrappers have no attribute %r, so it was not set.", env, name)


def note_instance(env: Any, name: str) -> Any:
    """Returns the env, unless one that is still open has the same core."""
    core = id(getattr(env, "unwrapped", env))
    inner = inner_envs(env)
    if core in _open or len({id(getattr(each, "unwrapped", each)) for each in inner}) < len(inner):
        raise EnvError(f"{name} {SAME_OBJECT}")
    with suppress(TypeError):  # it cannot be referred to weakly
        _open[core] = env
    return env


def forget_instance(env: Any) -> None:
    """It is being closed."""
    _open.pop(id(getattr(env, "unwrapped", env)), None)
