"""Takes masks from `action_masks()`, as envs that were written for SB3's MaskablePPO give them."""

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


def with_mask_method(env: Any) -> Any:
    """Wraps an env so that its masks are in its info. One with no such method is returned as it is."""
    if _mask_getter(env) is None:
        return env
    return MaskInInfo(env) if isinstance(env, gym.Env) else _AnyWithMaskInInfo(env)


def _mask_getter(env: Any) -> Callable[[], Any] | None:
    for layer in layers_of(env):
        if isinstance(getattr(type(layer), METHOD, None), property):
            return partial(getattr, layer, METHOD)
        if callable(method := getattr(layer, METHOD, None)):
            return method if _needs_no_argument(method) else None
        if isinstance(layer, SyncVectorEnv | AsyncVectorEnv) and all(layer.call("has_wrapper_attr", METHOD)):
            return partial(_masks_of_each, layer)
    return None


def _needs_no_argument(method: Callable[..., Any]) -> bool:
    try:
        inspect.signature(method).bind()
    except TypeError:
        return False
    except ValueError:  # it is compiled, and does not say
        pass
    return True


def _masks_of_each(envs: SyncVectorEnv | AsyncVectorEnv) -> np.ndarray:
    return np.fromiter(envs.call(METHOD), object)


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
    def __init__(self, env: gym.Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)
        self._masks = _mask_getter(env)


class _AnyWithMaskInInfo(_Masking):
    def __init__(self, env: Any) -> None:
        self.env = env
        self.unwrapped = getattr(env, "unwrapped", env)
        self._masks = _mask_getter(env)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)
