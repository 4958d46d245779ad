"""Takes masks from a method such as `action_masks()`, as envs for SB3's MaskablePPO give them."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from axiomrl.envs.making.attributes import layers_of
from axiomrl.envs.spaces.observations import MASK_KEY

METHOD = "action_masks"


def with_mask_method(env: Any, name: str = METHOD) -> Any:
    """Wraps an env so that its masks are in its info. One with no such method is returned as it is."""
    if mask_getter(env, name) is None:
        return env
    return MaskInInfo(env, name) if isinstance(env, gym.Env) else _AnyWithMaskInInfo(env, name)


def mask_getter(env: Any, name: str) -> Callable[[], Any] | None:
    """What reads the method or property of that name, if the env has one that takes no argument."""
    for layer in layers_of(env):
        if isinstance(getattr(type(layer), name, None), property):
            return partial(getattr, layer, name)
        if callable(method := getattr(layer, name, None)):
            return method if _needs_no_argument(method) else None
        if isinstance(layer, SyncVectorEnv | AsyncVectorEnv) and all(layer.call("has_wrapper_attr", name)):
            return partial(_masks_of_each, layer, name)
    return None


def _needs_no_argument(method: Callable[..., Any]) -> bool:
    try:
        inspect.signature(method).bind()
    except TypeError:
        return False
    except ValueError:  # it is compiled, and does not say
        pass
    return True


def _masks_of_each(envs: SyncVectorEnv | AsyncVectorEnv, name: str) -> np.ndarray:
    return np.fromiter(envs.call(name), object)


class _Masking:
    env: Any
    _masks: Any

    def reset(self, **options: Any) -> Any:
        return self._with_mask(self.env.reset(**options))

    def step(self, action: Any) -> Any:
        return self._with_mask(self.env.step(action))

    def _with_mask(self, result: Any) -> Any:
        if not (isinstance(result, tuple) and isinstance(result[-1], Mapping)) or MASK_KEY in result[-1]:
            return result
        return *result[:-1], {**result[-1], MASK_KEY: self._masks()}


class MaskInInfo(_Masking, gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    def __init__(self, env: gym.Env, name: str = METHOD) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, name=name)
        gym.Wrapper.__init__(self, env)
        self._masks = mask_getter(env, name)


class _AnyWithMaskInInfo(_Masking):
    def __init__(self, env: Any, name: str) -> None:
        self.env = env
        self.unwrapped = getattr(env, "unwrapped", env)
        self._masks = mask_getter(env, name)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)
