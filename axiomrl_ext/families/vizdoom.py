"""ViZDoom's scenarios, at 4 frames a step and 60 x 80 pixels."""

import os
import re
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.utils import RecordConstructorArgs

from axiomrl.envs.making.families import EnvFamily

IMAGES = ("screen", "depth", "labels", "automap")
SHRINK = 2


class ViZDoom(EnvFamily):
    """Ids that begin with Vizdoom."""

    preset, extra, modules = "vizdoom", "vizdoom", ("vizdoom.gymnasium_wrapper",)

    def matches(self) -> bool:
        return self.module in ("", *self.modules) and self.name.startswith("Vizdoom")

    def make(self) -> gym.Env:
        env: Any = self._make_with(frame_skip=4, screen_resolution="RES_160X120")
        env.unwrapped.game.set_doom_config_path(os.devnull)  # or every game rewrites one file in this folder
        return Preprocessing(env)


class Preprocessing(gym.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    """Shrinks the images, and makes a timeout a plain truncation.

    ViZDoom also calls it terminated, and shows a black screen. The last screen seen stands in for that.
    """

    def __init__(self, env: gym.Env) -> None:
        RecordConstructorArgs.__init__(self)  # so that a dataset's spec can make it again
        gym.Wrapper.__init__(self, env)
        self._has_started = False
        parts: Any = env.observation_space
        small = self._shrunk({key: np.empty(parts[key].shape) for key in IMAGES if key in parts.spaces})
        images = {key: spaces.Box(0, 255, image.shape, np.uint8) for key, image in small.items()}
        self.observation_space = spaces.Dict({**parts, **images})

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**options)
        if not self._has_started:
            self._has_started = True
            _unlink_shared_files()
        self._last = self._shrunk(observation)
        return self._last, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if not truncated:
            self._last = self._shrunk(observation)
        return self._last, reward, terminated and not truncated, truncated, info

    @staticmethod
    def _shrunk(observation: dict[str, Any]) -> dict[str, Any]:
        return {key: part[::SHRINK, ::SHRINK] if key in IMAGES else part for key, part in observation.items()}


def _unlink_shared_files() -> None:
    """A game and this process have both opened them by now. Nameless, no kill can leave them behind."""
    for name in set(re.findall(r"(?m)/dev/shm/ViZDoom\w+$", Path("/proc/self/maps").read_text())):
        Path(name).unlink(missing_ok=True)
