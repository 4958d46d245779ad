"""Gymnasium's MuJoCo tasks."""

import logging
import os
from ctypes.util import find_library
from functools import cache

from axiomrl.envs.making.families import EnvFamily, is_registered_from

PACKAGE = "gymnasium.envs.mujoco"


def choose_renderer() -> None:
    """Has MuJoCo draw off screen where there is no display. It must come before MuJoCo's import."""
    if not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        os.environ.setdefault("MUJOCO_GL", "egl" if find_library("EGL") else "osmesa")


class MuJoCo(EnvFamily):
    preset, extra, modules = "mujoco", "mujoco", ("mujoco", "imageio", PACKAGE)

    def matches(self) -> bool:
        return not self.module and is_registered_from(self.name, PACKAGE)

    def draw(self) -> None:
        super().draw()
        choose_renderer()

    def load(self) -> None:
        super().load()
        import mujoco

        # Left alone, MuJoCo prints each warning once for every env, and writes a log file in this folder.
        mujoco.set_mju_user_warning(_warn_once)


@cache
def _warn_once(message: str) -> None:
    if "deprecated" not in message:  # about Gymnasium's model files, which a user cannot mend
        logging.getLogger("axiomrl").warning("MuJoCo: %s", message)
