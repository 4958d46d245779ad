"""Plays episodes with one env that draws itself."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from typing import Any

import numpy as np

from axiomrl.envs.adapters.episodes import Episode
from axiomrl.envs.making.rendering import drawing_maker, frame_of
from axiomrl.errors import RunError, failures_of
from axiomrl.experiment.playing.evaluation import Opponent, evaluate, for_acting, only_env
from axiomrl.storage.checkpoints import Checkpoint

# From the frames a second, to what shows a frame [height, width, 3]. Playing stops if that returns True.
Screen = Callable[[float], AbstractContextManager[Callable[[np.ndarray], object]]]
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
    maker = drawing_maker(config)
    show = None

    def watch(env: Any) -> object:
        nonlocal show
        frame = frame_of(env, maker, config.env)
        fps = getattr(env, "metadata", {}).get("render_fps") or USUAL_FPS
        show = show or cleanup.enter_context(screen(fps / config.frame_skip))
        return show(frame)

    with suppress(ScreenClosedError), ExitStack() as cleanup:
        return evaluate(checkpoint, episodes, stochastic, seed, watch, maker, most_envs=1, opponent=opponent)
    return []
