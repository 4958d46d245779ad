"""Shows frames in a window, at the env's pace."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import pygame

from axiomrl.envs.making.maker import has_display
from axiomrl.errors import SettingsError
from axiomrl.experiment.playing.play import ScreenClosedError

SMALLEST_SIDE = 400


@contextmanager
def window(fps: float) -> Iterator[Callable[[np.ndarray], None]]:
    """Gives a function that shows a frame [height, width, 3], at that pace."""
    driver = os.environ.get("SDL_VIDEODRIVER")
    if driver == "offscreen" or not (driver or has_display()):
        raise SettingsError("there is no display to open a window on; add --video FILE.mp4")
    clock = pygame.time.Clock()

    def show(frame: np.ndarray) -> None:
        picture = pygame.surfarray.make_surface(frame.swapaxes(0, 1))
        picture = pygame.transform.scale_by(picture, max(1, SMALLEST_SIDE // min(frame.shape[:2])))
        (pygame.display.get_surface() or pygame.display.set_mode(picture.get_size())).blit(picture)
        pygame.display.flip()
        if pygame.event.get(pygame.QUIT):
            raise ScreenClosedError
        pygame.event.clear()
        clock.tick(fps)

    try:
        pygame.display.init()
        pygame.display.set_caption("AxiomRL")
        yield show
    except pygame.error as error:
        raise SettingsError(f"cannot show a window: {error}; add --video FILE.mp4") from None
    finally:
        pygame.display.quit()
