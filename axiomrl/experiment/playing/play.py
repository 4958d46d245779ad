"""Plays episodes with one env that draws itself."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from axiomrl.envs.adapters.episodes import Episode
from axiomrl.envs.making.maker import EnvMaker, is_vector_env
from axiomrl.envs.spaces.nests import as_numpy
from axiomrl.errors import RunError, SettingsError, failures_of
from axiomrl.experiment.playing.evaluation import Opponent, evaluate, for_acting, only_env
from axiomrl.storage.checkpoints import Checkpoint

# From the frames a second, to what shows a frame [height, width, 3].
Screen = Callable[[float], AbstractContextManager[Callable[[np.ndarray], None]]]
USUAL_FPS = 30


class ScreenClosedError(RunError):
    """The user has closed the window."""


@failures_of("playing")
def play(
    checkpoint: Checkpoint,
    screen: Screen,
    episodes: int,
    stochastic: bool,
    seed: int,
    opponent: Opponent = None,
) -> list[Episode]:
    """Returns the episodes, unless the screen was closed before their end."""
    config = for_acting(only_env(checkpoint.config))
    maker = EnvMaker.of(config, draws=True)
    if not config.wrappers and maker.family.can_loop():
        maker = replace(maker, native=False)
    show = None

    def watch(env: Any) -> None:
        nonlocal show
        frame = _frame_of(env, maker.native or is_vector_env(env), config.env)
        fps = getattr(env, "metadata", {}).get("render_fps") or USUAL_FPS
        show = show or cleanup.enter_context(screen(fps / config.frame_skip))
        show(frame)

    with suppress(ScreenClosedError), ExitStack() as cleanup:
        return evaluate(checkpoint, episodes, stochastic, seed, watch, maker, most_envs=1, opponent=opponent)
    return []


def _frame_of(env: Any, native: bool, name: str) -> np.ndarray:
    inner = getattr(env, "unwrapped", env)
    inner.render_mode = getattr(inner, "render_mode", None) or "rgb_array"  # its maker may take no arguments
    try:
        drawn = env.render()
    except (NotImplementedError, AttributeError) as error:
        raise SettingsError(f"{name} cannot be shown: its render() gave {error!r}") from None
    frame = np.asarray(as_numpy(drawn[0] if native and drawn is not None else drawn))
    if frame.ndim != 3 or frame.shape[2] != 3 or frame.dtype != np.uint8:
        raise SettingsError(f"{name} cannot be shown: render() must return uint8 pixels [height, width, 3]")
    return frame
