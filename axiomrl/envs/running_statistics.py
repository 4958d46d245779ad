"""Finds a wrapper whose running statistics a run would not keep."""

from collections import deque
from contextlib import suppress
from copy import deepcopy
from itertools import pairwise
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from axiomrl.envs.attributes import inner_envs, layers_of

RUNNING_STATISTICS = (
    "The wrapper {} keeps running statistics. Each env has its own and no checkpoint holds them, so `eval`, "
    "a resume and a deployed policy will see other values than training did. Leave it out: --normalize-obs "
    "and --normalize-returns do that work."
)
KNOWN_PACKAGES = ("gymnasium.", "axiomrl.", "axiomrl_ext.")
USUAL_NAMES = {"obs_rms", "return_rms", "ret_rms"}


def wrapper_with_statistics(env: Any) -> str:
    """Its name, if there is one. It may reset the env.

    One of the user's shows the same first observation in two ways, as numbers of its own change.
    """
    for outer, inner in pairwise(layers_of(env)):
        if USUAL_NAMES & vars(outer).keys() and getattr(outer, "update_running_mean", True):
            return type(outer).__name__
        if isinstance(outer, gym.Wrapper) and not type(outer).__module__.startswith(KNOWN_PACKAGES):
            with suppress(Exception):  # it may refuse an early reset
                before = deepcopy(_numbers_of(outer))
                if (
                    _repeats(inner)
                    and not _repeats(outer)
                    and not data_equivalence(before, _numbers_of(outer), True)
                ):
                    return type(outer).__name__
    return next(map(wrapper_with_statistics, inner_envs(env)), "")


def _numbers_of(holder: Any, depth: int = 3) -> list[Any]:
    """The floats and arrays that it holds, apart from those of its env."""
    if isinstance(holder, float | np.floating | np.ndarray):
        return [holder]
    held = holder if isinstance(holder, dict) else getattr(holder, "__dict__", {})
    parts = (
        holder if isinstance(holder, list | tuple | deque) else [held[key] for key in held if key != "env"]
    )
    return [number for part in parts for number in _numbers_of(part, depth - 1)] if depth else []


def _repeats(env: Any) -> bool:
    """Whether a seed gives the same first observation again, with another one's in between."""
    first, _, again = (deepcopy(env.reset(seed=seed)[0]) for seed in (0, 1, 0))
    return data_equivalence(first, again)
