"""MiniGrid and BabyAI."""

import sys
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.utils import RecordConstructorArgs
from gymnasium.vector import VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space

from axiomrl.envs.making.attributes import inner_envs, layers_of
from axiomrl.envs.making.families import EnvFamily

USUAL_VIEW = 7  # cells a side


class MiniGrid(EnvFamily):
    """Ids that begin with MiniGrid- or BabyAI-."""

    preset, extra, modules = "minigrid", "minigrid", ("minigrid",)

    def matches(self) -> bool:
        return self.module in ("", "minigrid") and self.name.startswith(("MiniGrid-", "BabyAI-"))

    @classmethod
    def declare_spaces(cls, env: Any) -> Any:
        if "minigrid" not in sys.modules or not _shows_cell_codes(env):
            return env
        if isinstance(env, gym.Env):
            return CellCodes(env)
        coded = VectorWrapper(env)
        coded.single_observation_space = _as_codes(env.single_observation_space)
        coded.observation_space = batch_space(coded.single_observation_space, env.num_envs)
        return coded


class CellCodes(gym.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    """Declares the image as what it is: each cell's object, colour and state. They are then one-hot coded."""

    def __init__(self, env: gym.Env) -> None:
        RecordConstructorArgs.__init__(self)  # so that a dataset's spec can make it again
        gym.Wrapper.__init__(self, env)
        self.observation_space = _as_codes(env.observation_space)


def _as_codes(space: Any) -> gym.Space:
    from minigrid.core.constants import COLOR_TO_IDX, OBJECT_TO_IDX

    if isinstance(space, spaces.Dict):
        return spaces.Dict({**space, "image": _as_codes(space["image"])})
    states = 4  # a door's three, or the agent's four directions in a full view
    sizes = np.broadcast_to([len(OBJECT_TO_IDX), len(COLOR_TO_IDX), states], space.shape)
    return spaces.MultiDiscrete(sizes, np.uint8)


def _shows_cell_codes(env: Any) -> bool:
    """Whether the env is MiniGrid's at some depth, and its image still has three bytes for each cell.

    Pixels are more than the cells. A run checks every value against the codes.
    """
    if not isinstance(env, gym.Env | VectorEnv):
        return False
    layers = [layer for outer in (env, *inner_envs(env)[:1]) for layer in layers_of(outer)]
    names = [type(layer).__name__ for layer in layers]
    if not any(map(_has_mission, layers)) or any(name.startswith("RGBImg") for name in names):
        return False
    space = _space_of(env)
    image = space.get("image") if isinstance(space, spaces.Dict) else space
    if not (isinstance(image, spaces.Box) and image.dtype == np.uint8 and np.all(image.high == 255)):
        return False
    sides = (getattr(layer, name, 0) for layer in layers for name in ("agent_view_size", "width", "height"))
    return len(image.shape) >= 3 and image.shape[-1] == 3 and max(image.shape[-3:]) <= max(USUAL_VIEW, *sides)


def _has_mission(env: Any) -> bool:
    parts = space.values() if isinstance(space := _space_of(env), spaces.Dict) else ()
    return any(kind.__module__.startswith("minigrid.") for part in parts for kind in type(part).__mro__)


def _space_of(env: Any) -> Any:
    return (
        getattr(env, "single_observation_space", None)
        if isinstance(env, VectorEnv)
        else getattr(env, "observation_space", None)
    )
