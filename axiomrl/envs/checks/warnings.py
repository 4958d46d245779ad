"""What an env seems to mean, and a run would pass over. Each warning is a sentence for the user."""

from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from itertools import pairwise
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from axiomrl.envs.making.attributes import inner_envs, layers_of
from axiomrl.envs.spaces.layout import Layout
from axiomrl.envs.spaces.nests import pick, spell

MASK_NAMES = ("action_mask", "action_masks", "valid_action_mask", "get_action_mask", "legal_actions")
EXACT_IN_FLOAT32, LARGEST_READING = 2**24, 2**62  # beyond that, a number stands for "none"
WIDE_COUNT = 10_000
RUNNING_STATISTICS = (
    "The wrapper {} keeps running statistics. Each env has its own and no checkpoint holds them, so `eval`, "
    "a resume and a deployed policy will see other values than training did. Leave it out: --normalize-obs "
    "and --normalize-returns do that work."
)
KNOWN_PACKAGES = ("gymnasium.", "axiomrl.", "axiomrl_ext.")
USUAL_NAMES = {"obs_rms", "return_rms", "ret_rms"}


def warnings_about(env: Any, layout: Layout, observation: Any, info: Mapping[str, Any]) -> Iterator[str]:
    """Yields the warnings that a first observation, its info and the spaces call for."""
    if layout.actions.choice_sizes and not layout.mask_source:
        names = [*_keys_in(observation, "observation"), *_keys_in(info, "info")]
        names = [name for name in names if name.endswith(tuple(f'["{key}"]' for key in MASK_NAMES))]
        names += [name for name in MASK_NAMES if any(hasattr(type(layer), name) for layer in layers_of(env))]
        for name in names[:1]:
            yield (
                f"{name} looks like an action mask, but this run does not use it as one. "
                'To have it obeyed, give it as info["action_mask"], from reset() too.'
            )
    for part in layout.own_parts:
        values = pick(observation, part.path)
        is_wide = isinstance(values, np.ndarray) and values.dtype in (np.float64, np.int64, np.int32)
        if is_wide and part.dtype == "float32" and not part.remainders:
            for size in values[(abs(values) > EXACT_IN_FLOAT32) & (abs(values) < LARGEST_READING)][:1]:
                yield (
                    f"{part.field} holds {size:.3g}, and is stored as float32, which keeps 7 digits. "
                    "If smaller differences matter, give its space the dtype float64."
                )
    for action in layout.actions.parts:
        widest = max(np.subtract(action.high, action.low), default=0)
        if action.is_bounded and not action.dtype.startswith("float") and widest > WIDE_COUNT:
            yield (
                f"{spell('action', action.path)} is explored over its whole range of {widest:,.0f} integers. "
                "If only small ones make sense, give it tighter bounds, or an infinite one."
            )


def _keys_in(nest: Any, name: str) -> Iterator[str]:
    for key, part in nest.items() if isinstance(nest, Mapping) else ():
        yield (inner := f'{name}["{key}"]')
        yield from _keys_in(part, inner)


def wrapper_with_statistics(env: Any) -> str:
    """Returns the name of a wrapper that keeps running statistics, or "". It may reset the env.

    A user's wrapper counts if it shows the same first observation in two ways, as its numbers change.
    """
    for outer, inner in pairwise(layers_of(env)):
        if USUAL_NAMES & vars(outer).keys() and getattr(outer, "update_running_mean", True):
            return type(outer).__name__
        if isinstance(outer, gym.Wrapper) and not type(outer).__module__.startswith(KNOWN_PACKAGES):
            with suppress(Exception):  # it may refuse an early reset
                before = deepcopy(_numbers_of(outer))
                is_the_cause = _repeats(inner) and not _repeats(outer)
                if is_the_cause and not data_equivalence(before, _numbers_of(outer), True):
                    return type(outer).__name__
    return next(map(wrapper_with_statistics, inner_envs(env)), "")


def _numbers_of(holder: Any, depth: int = 3) -> list[Any]:
    """The floats and arrays that an object holds, apart from those of its env."""
    if isinstance(holder, float | np.floating | np.ndarray):
        return [holder]
    held = holder if isinstance(holder, dict) else getattr(holder, "__dict__", {})
    is_sequence = isinstance(holder, list | tuple | deque)
    parts = holder if is_sequence else [held[key] for key in held if key != "env"]
    return [number for part in parts for number in _numbers_of(part, depth - 1)] if depth else []


def _repeats(env: Any) -> bool:
    """Whether a seed gives the same first observation again, with another one's in between."""
    first, _, again = (deepcopy(env.reset(seed=seed)[0]) for seed in (0, 1, 0))
    return data_equivalence(first, again)
