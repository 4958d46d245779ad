"""Gymnasium's MuJoCo tasks."""

import logging
from functools import cache

from axiomrl.envs.making.families import EnvFamily, is_registered_from

PACKAGE = "gymnasium.envs.mujoco"


class MuJoCo(EnvFamily):
    preset, extra, modules = "mujoco", "mujoco", ("mujoco", "imageio", PACKAGE)

    def matches(self) -> bool:
        return not self.module and is_registered_from(self.name, PACKAGE)

    def load(self) -> None:
        super().load()
        import mujoco

        # Left alone, MuJoCo prints each warning once for every env, and writes a log file in this folder.
        mujoco.set_mju_user_warning(_warn_once)


@cache
def _warn_once(message: str) -> None:
    if "deprecated" not in message:  # about Gymnasium's model files, which a user cannot mend
        logging.getLogger("axiomrl").warning("MuJoCo: %s", message)
