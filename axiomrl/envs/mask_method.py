"""Takes masks from `action_masks()`, as envs that were written for SB3's MaskablePPO give them."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym

from axiomrl.envs.attributes import layers_of
from axiomrl.envs.observations import MASK_KEY


def with_mask_method(env: Any) -> Any:
    """An env that also puts those masks in its info, or else the env itself if it has no such method."""
    if not any(callable(getattr(layer, "action_masks", None)) for layer in layers_of(env)):
        return env
    return MaskInInfo(env) if isinstance(env, gym.Env) else _AnyWithMaskInInfo(env)


class _Masking:
    env: Any

    def reset(self, **options: Any) -> Any:
        return self._with_mask(self.env.reset(**options))

    def step(self, action: Any) -> Any:
        return self._with_mask(self.env.step(action))

    def _with_mask(self, result: Any) -> Any:
        if not (isinstance(result, tuple) and isinstance(result[-1], Mapping)) or MASK_KEY in result[-1]:
            return result
        owner = next(layer for layer in layers_of(self.env) if hasattr(layer, "action_masks"))
        return *result[:-1], {**result[-1], MASK_KEY: owner.action_masks()}


class MaskInInfo(_Masking, gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """For a Gymnasium env."""

    def __init__(self, env: gym.Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)


class _AnyWithMaskInInfo(_Masking):
    def __init__(self, env: Any) -> None:
        self.env, self.unwrapped = env, getattr(env, "unwrapped", env)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)
