"""Reads the name that a vector env gives the task of each of its envs."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from axiomrl.envs.spaces.nests import as_numpy

TASK_KEYS = ("task_name", "task", "task_id")  # of an info, in the order of preference
TASK_ATTRIBUTE = "task_name"  # as Meta-World's envs have it


def tasks_in_info(info: Any, envs: np.ndarray) -> dict[int, str]:
    """The task that a vector env's info names for each of the flagged envs, by text or by an integer."""
    found: dict[int, str] = {}
    for key in reversed(TASK_KEYS) if isinstance(info, Mapping) else ():
        if len(values := _one_per_env(info.get(key))) == len(envs):
            given = envs & as_numpy(info.get(f"_{key}", True))
            found |= _named({int(env): values[env] for env in np.flatnonzero(given)})
    return found


def has_task_attribute(env: Any) -> bool:
    """Whether it is one of Gymnasium's vector envs, and all the envs inside it have that attribute."""
    core = getattr(env, "unwrapped", env)
    return isinstance(core, SyncVectorEnv | AsyncVectorEnv) and all(
        core.call("has_wrapper_attr", TASK_ATTRIBUTE)
    )


def tasks_in_attribute(env: Any, envs: np.ndarray) -> dict[int, str]:
    """The task that each of the flagged envs names, where `has_task_attribute` holds."""
    values = env.unwrapped.get_attr(TASK_ATTRIBUTE)
    return _named({int(place): values[place] for place in np.flatnonzero(envs)})


def _one_per_env(values: Any) -> Any:
    if isinstance(values, list | tuple):
        return values
    return as_numpy(values) if getattr(values, "ndim", 0) == 1 else ()


def _named(values: dict[int, Any]) -> dict[int, str]:
    """A slash would be taken for the end of the name in a metric's key."""
    return {
        env: str(value).replace("/", "-")
        for env, value in values.items()
        if isinstance(value, str | Integral) and not isinstance(value, bool) and value != ""
    }
