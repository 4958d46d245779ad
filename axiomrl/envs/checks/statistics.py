"""Finds wrappers that keep running statistics, which no checkpoint holds."""

from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from itertools import pairwise
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, VectorRewardWrapper, VectorWrapper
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
    """Whether what the wrapper shows or pays depends on the values of episodes that are long past.

    Copies of it are tried on a stand-in for the `inner` env, which is not stepped. A wrapper that passes
    its observation on may be writing a log, so it is given no step.
    """
    first, info = inner.reset(seed=0)
    uncopyable = _uncopyable(wrapper, {id(layer): layer for layer in layers_of(inner)})

    def twin() -> tuple[Any, _Still]:
        still = _Still(inner, first, info)
        return deepcopy(wrapper, uncopyable | {id(inner): still}), still

    if type(wrapper).step in (gym.RewardWrapper.step, VectorRewardWrapper.step):
        return _past_matters(lambda past, steps: _last_paid(*twin(), past, steps), 1.0, 3.0)
    copy, still = twin()
    if still.gave(copy.reset(seed=0)[0]) or still.gave(copy.step(_some_action(copy, first))[0]):
        return False
    return _past_matters(lambda past, steps: _last_shown(*twin(), past, steps), first, _shifted(first))


def _past_matters(last_of: Callable[[list[Any], int], bytes], usual: Any, other: Any) -> bool:
    """`last_of` gives the result of an episode of each of some values, with so many steps in each."""

    def results(steps: int, *later: Any) -> list[bytes]:
        return [last_of([past, *later], steps) for past in (usual, other)]

    if len(set(results(1, usual))) == 1:
        return False
    found = results(STEPS, usual, usual)
    return len(set(found)) > 1 and all(results(STEPS, usual, usual) == found for _ in range(REPEATS))


def _last_shown(twin: Any, still: "_Still", observations: list[Any], steps: int) -> bytes:
    action = _some_action(twin, still.observation)
    for still.observation in observations:
        shown = twin.reset(seed=0)[0]
        for _ in range(steps):
            shown = twin.step(action)[0]
    return _bytes_of(shown)


def _last_paid(twin: Any, still: "_Still", rewards: list[float], steps: int) -> bytes:
    pay = twin.rewards if isinstance(twin, VectorRewardWrapper) else twin.reward
    for reward in rewards:
        twin.reset(seed=0)
        for _ in range(steps):
            paid = pay(still.for_each_env(reward))
    return _bytes_of(paid)


def _bytes_of(nest: Any) -> bytes:
    return b"".join(np.asarray(as_numpy(leaf)).tobytes() for leaf in values_in(nest))


def _uncopyable(value: Any, memo: dict[int, Any], above: tuple[int, ...] = ()) -> dict[int, Any]:
    """Adds to deepcopy's `memo` an inert stand-in for each part that has no copy, such as an open file."""

    def has_copy() -> bool:
        with suppress(Exception):
            deepcopy(value, dict(memo))
            return True
        return False

    if id(value) not in above and not has_copy():
        from unittest.mock import MagicMock  # which is slow to import

        parts = getattr(value, "__dict__", value)
        parts = list(parts.values()) if isinstance(parts, dict) else parts
        for part in parts if isinstance(parts, list | tuple) else ():
            _uncopyable(part, memo, (*above, id(value)))
        if above and not has_copy():
            memo[id(value)] = MagicMock()
    return memo


class _Still:
    """Takes an env's place, and gives one observation at every step."""

    def __init__(self, env: Any, observation: Any, info: Any) -> None:
        self.env = env
        self.observation = observation
        self._info = info
        self._given = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)

    def close(self) -> None:
        """A copy of a wrapper may close its env as it is collected."""

    def reset(self, **_: Any) -> Any:
        self._given = deepcopy(self.observation)
        return self._given, dict(self._info)

    def gave(self, shown: Any) -> bool:
        """Whether that is the very observation that it gave last, unchanged."""
        return shown is self._given and _bytes_of(shown) == _bytes_of(self.observation)

    def for_each_env(self, value: float) -> Any:
        is_vector = isinstance(self.env, gym.vector.VectorEnv)
        return _like(np.full(self.env.num_envs, value) if is_vector else value, self.observation)

    def step(self, action: Any) -> Any:
        observation, info = self.reset()
        nothing = self.for_each_env(0.0)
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
