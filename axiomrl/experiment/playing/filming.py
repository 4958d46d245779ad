"""Films the episodes of --video-every."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np

from axiomrl.config.extras import load_feature
from axiomrl.config.settings import Config
from axiomrl.envs.making.rendering import check_frames, drawing_maker
from axiomrl.errors import SettingsError, failures_of
from axiomrl.experiment.playing.evaluation import for_acting, on_evaluation_env, played_envs
from axiomrl.experiment.playing.play import play
from axiomrl.runtime.processes.standby import call_isolated
from axiomrl.sampling.global_random import PrivateGlobals
from axiomrl.sampling.playing import Watch
from axiomrl.storage.checkpoints import Checkpoint
from axiomrl.storage.videos import Videos

# A GIF's frames stay in memory until it is written. These limits keep them to 66 MB.
MOST_STEPS = 1000
LONGEST_SIDE = 256


def check_filming(config: Config) -> None:
    """Raises SettingsError if the extra is missing, or if an env that is to be filmed cannot draw itself."""
    what = f"drawing {config.eval_env or config.env} for --video-every"
    try:
        load_feature("video")
        with failures_of(what), PrivateGlobals(0).active():
            envs = map(for_acting, played_envs(on_evaluation_env(config)))
            check = partial(check_frames, [(drawing_maker(env), env) for env in envs])
            check() if config.serial else call_isolated(check, what, config.start_timeout, "--start-timeout")
    except SettingsError as error:
        raise SettingsError(f"--video-every: {error}") from None


def film(checkpoint: Checkpoint, config: Config, videos: Videos, beat: Watch) -> None:
    """Adds a video of one greedy episode on the evaluation env, or of one on each task."""
    settings = on_evaluation_env(config)
    for task in settings.tasks or [""]:
        if not (video := videos.of(checkpoint.counters.steps, task)).file.exists():
            beat(None)
            player = replace(checkpoint, config=on_evaluation_env(config, task))
            play(player, partial(_screen, videos.draft_of(video), beat), 1, False, config.seed % 2**32)
            beat(None)
            videos.add(video)


@contextmanager
def _screen(file: Path, beat: Watch, fps: float) -> Iterator[Callable[[np.ndarray], bool]]:
    steps = count()
    with load_feature("video")(file, fps, LONGEST_SIDE) as add:

        def show(frame: np.ndarray) -> bool:
            beat(None)
            add(frame)
            return next(steps) == MOST_STEPS

        yield show
