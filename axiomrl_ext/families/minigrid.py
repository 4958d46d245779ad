"""MiniGrid and BabyAI."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.utils import RecordConstructorArgs

from axiomrl.envs.making.families import EnvFamily


class MiniGrid(EnvFamily):
    """Ids that begin with MiniGrid- or BabyAI-."""

    preset, extra, modules = "minigrid", "minigrid", ("minigrid",)

    def matches(self) -> bool:
        return self.module in ("", "minigrid") and self.name.startswith(("MiniGrid-", "BabyAI-"))

    def finish(self, env: gym.Env) -> gym.Env:
        return CellCodes(env) if _has_cell_codes(env.observation_space) else env


class CellCodes(gym.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    """Declares the image as what it is: each cell's object, colour and state. They are then one-hot coded."""

    def __init__(self, env: gym.Env) -> None:
        from minigrid.core.constants import COLOR_TO_IDX, OBJECT_TO_IDX

        RecordConstructorArgs.__init__(self)  # so that a dataset's spec can make it again
        gym.Wrapper.__init__(self, env)
        parts: Any = env.observation_space
        states = 4  # a door's three, or the agent's four directions in a full view
        sizes = np.broadcast_to([len(OBJECT_TO_IDX), len(COLOR_TO_IDX), states], parts["image"].shape)
        self.observation_space = spaces.Dict({**parts, "image": spaces.MultiDiscrete(sizes, np.uint8)})


def _has_cell_codes(space: gym.Space) -> bool:
    """Whether the image still holds codes, which it does not once a wrapper has drawn it as pixels."""
    image = space.get("image") if isinstance(space, spaces.Dict) else None
    return isinstance(image, spaces.Box) and image.shape[-1] == 3 and max(image.shape) < 36
