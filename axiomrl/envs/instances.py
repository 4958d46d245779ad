"""Notices a maker that gives the same env each time, which would mix the episodes of all."""

from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

from axiomrl.envs.attributes import inner_envs
from axiomrl.errors import EnvError

SAME_OBJECT = "gives the same object each time it is called, but each env must be a new one"
_open: "WeakValueDictionary[int, Any]" = WeakValueDictionary()  # each env in this process, by its core's id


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
