"""Finds a wrapper whose running statistics a run would not keep."""

from contextlib import suppress
from copy import deepcopy
from itertools import pairwise
from typing import Any

import gymnasium as gym
from gymnasium.utils.env_checker import data_equivalence

from axiomrl.envs.attributes import layers_of

RUNNING_STATISTICS = (
    "The wrapper {} keeps running statistics. Each env has its own and no checkpoint holds them, so `eval`, "
    "a resume and a deployed policy will see other values than training did. Leave it out: --normalize-obs "
    "and --normalize-returns do that work."
)
KNOWN_PACKAGES = ("gymnasium.", "axiomrl.", "axiomrl_ext.")
USUAL_NAMES = {"obs_rms", "return_rms", "ret_rms"}


def wrapper_with_statistics(env: Any) -> str:
    """Its name, if there is one. It may reset the env.

    One of the user's is known by showing the same first observation in two ways.
    """
    for outer, inner in pairwise(layers_of(env)):
        if USUAL_NAMES & vars(outer).keys() and getattr(outer, "update_running_mean", True):
            return type(outer).__name__
        if isinstance(outer, gym.Wrapper) and not type(outer).__module__.startswith(KNOWN_PACKAGES):
            with suppress(Exception):  # it may refuse an early reset
                if _repeats(inner) and not _repeats(outer):
                    return type(outer).__name__
    return ""


def _repeats(env: Any) -> bool:
    """Whether a seed gives the same first observation again, with another one's in between."""
    first, _, again = (deepcopy(env.reset(seed=seed)[0]) for seed in (0, 1, 0))
    return data_equivalence(first, again)
