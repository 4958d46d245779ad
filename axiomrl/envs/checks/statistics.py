"""Finds wrappers that keep running statistics, which no checkpoint holds."""

from contextlib import suppress
from copy import deepcopy
from itertools import pairwise
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space

from axiomrl.envs.making.attributes import inner_envs, layers_of
from axiomrl.envs.spaces.nests import as_numpy, as_tensors_like, map_leaves, values_in

RUNNING_STATISTICS = (
    "{} keeps running statistics. Each env has its own and no checkpoint holds them, so `eval`, a resume and "
    "a deployed policy would see other values than training did. Leave it out: --normalize-obs and "
    "--normalize-returns do that work. To train with it all the same, give --wrapper-statistics."
)
USUAL_NAMES = ("obs_rms", "return_rms", "ret_rms")
KNOWN_PACKAGES = ("gymnasium.", "axiomrl.", "axiomrl_ext.")
STEPS = 8  # of each episode that a wrapper is shown
REPEATS = 16  # so that not even a coin's noise passes for a memory


def wrapper_with_statistics(env: Any) -> str:
    """Returns the name of a layer of the env that keeps running statistics, or "". It may reset the env."""
    layers = list(layers_of(env))
    for layer in layers:
        if any(name in dir(layer) for name in USUAL_NAMES) and getattr(layer, "update_running_mean", True):
            return type(layer).__name__
        if isinstance(layer, AsyncVectorEnv):
            for name in (name for name in USUAL_NAMES if any(layer.call("has_wrapper_attr", name))):
                return f"The wrapper that holds {name}"
    for outer, inner in pairwise(layers):
        is_users = not type(outer).__module__.startswith(KNOWN_PACKAGES) or "func" in dir(outer)
        if is_users and isinstance(outer, gym.Wrapper | VectorWrapper):
            with suppress(Exception):  # it may not bear a copy, or an early reset
                if _remembers(outer, inner):
                    return type(outer).__name__
    return next(map(wrapper_with_statistics, inner_envs(env)), "")


def _remembers(wrapper: Any, inner: Any) -> bool:
    """Whether what the wrapper shows depends on the observations of episodes that are long past.

    Copies of it are tried on a stand-in for the `inner` env, which is not stepped.
    """
    first, info = inner.reset(seed=0)
    other = _shifted(first)

    def shown_after(steps: int, *later: Any) -> list[bytes]:
        pasts = (first, other)
        return [_last_shown(wrapper, _Still(inner, first, info), [past, *later], steps) for past in pasts]

    if len(set(shown_after(1, first))) == 1:
        return False
    shown = shown_after(STEPS, first, first)
    return len(set(shown)) > 1 and all(shown_after(STEPS, first, first) == shown for _ in range(REPEATS))


def _last_shown(wrapper: Any, still: "_Still", observations: list[Any], steps: int) -> bytes:
    """What a copy of the wrapper shows after an episode of each of those observations."""
    twin = deepcopy(wrapper, {id(layer): layer for layer in layers_of(still.env)} | {id(still.env): still})
    action = _some_action(twin, still.observation)
    for still.observation in observations:
        shown = twin.reset(seed=0)[0]
        for _ in range(steps):
            shown = twin.step(action)[0]
    return b"".join(np.asarray(as_numpy(leaf)).tobytes() for leaf in values_in(shown))


class _Still:
    """Takes an env's place, and gives one observation at every step."""

    def __init__(self, env: Any, observation: Any, info: Any) -> None:
        self.env = env
        self.observation = observation
        self._info = info

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)

    def close(self) -> None:
        """A copy of a wrapper may close its env as it is collected."""

    def reset(self, **_: Any) -> Any:
        return deepcopy(self.observation), dict(self._info)

    def step(self, action: Any) -> Any:
        observation, info = self.reset()
        nothing = np.zeros(self.env.num_envs) if isinstance(self.env, gym.vector.VectorEnv) else 0.0
        nothing = _like(nothing, observation)
        return observation, nothing, nothing != 0, nothing != 0, info


def _some_action(env: Any, observation: Any) -> Any:
    is_vector = isinstance(env, VectorWrapper)
    space = batch_space(env.single_action_space, env.num_envs) if is_vector else deepcopy(env.action_space)
    space.seed(0)
    return _like(space.sample(), observation)


def _like(values: Any, observation: Any) -> Any:
    return as_tensors_like(values, values_in(observation)[0])


def _shifted(observation: Any) -> Any:
    """Another observation of the same kind."""
    if isinstance(observation, dict | tuple):
        return map_leaves(_shifted, observation)
    is_numeric = not isinstance(observation, str) and "bool" not in str(getattr(observation, "dtype", ""))
    return observation * 2 + 1 if is_numeric else observation
