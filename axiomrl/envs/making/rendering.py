"""Makes an env that draws itself, and reads its frames."""

from dataclasses import replace
from typing import Any

import numpy as np

from axiomrl.config.settings import Config
from axiomrl.envs.adapters.batch import close_quietly
from axiomrl.envs.making.maker import EnvMaker, is_vector_env
from axiomrl.envs.making.spec import open_env
from axiomrl.envs.spaces.nests import as_numpy
from axiomrl.errors import SettingsError


def drawing_maker(config: Config) -> EnvMaker:
    """Makes single envs where it can, since few vector envs draw."""
    maker = EnvMaker.of(config, draws=True)
    return replace(maker, native=False) if not config.wrappers and maker.family.can_loop() else maker


def frame_of(env: Any, maker: EnvMaker, name: str) -> np.ndarray:
    """What the env shows now, or a vector env's first one does: uint8 [height, width, 3]."""
    inner = getattr(env, "unwrapped", env)
    inner.render_mode = getattr(inner, "render_mode", None) or "rgb_array"  # its maker may take no arguments
    try:
        drawn = env.render()
    except Exception as error:  # as when it has no render(), or lacks a library or a driver
        raise SettingsError(f"{name} cannot be shown: its render() gave {error!r}") from error
    is_batch = (maker.native or is_vector_env(env)) and drawn is not None
    frame = np.asarray(as_numpy(drawn[0] if is_batch else drawn))
    if frame.ndim != 3 or frame.shape[2] != 3 or frame.dtype != np.uint8:
        raise SettingsError(f"{name} cannot be shown: render() must return uint8 pixels [height, width, 3]")
    return frame


def check_frames(makers: list[tuple[EnvMaker, Config]]) -> None:
    """Raises SettingsError unless each of these envs can draw its first frame."""
    for maker, config in makers:
        _, env = open_env(maker, config)
        try:
            frame_of(env, maker, config.env)
        finally:
            close_quietly(env)
