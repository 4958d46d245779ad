"""Writes frames as MP4 or GIF. Needs no display."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import imageio.v2 as imageio
import imageio_ffmpeg  # noqa: F401  (imageio would miss it only at the first frame)
import numpy as np

from axiomrl.storage.folder import replacing

SHORTEST_GIF_FRAME_MS = 20  # browsers slow shorter ones down


@contextmanager
def video(file: Path, fps: float) -> Iterator[Callable[[np.ndarray], None]]:
    """Gives a function that adds a frame [height, width, 3] to an MP4 or a GIF."""
    with replacing(file) as draft:
        if file.suffix.lower() == ".gif":
            with imageio.get_writer(draft, duration=max(SHORTEST_GIF_FRAME_MS, 1000 / fps), loop=0) as writer:
                yield lambda frame: writer.append_data(frame.copy())  # it keeps them until the end
        else:
            with imageio.get_writer(draft, fps=fps, macro_block_size=1) as writer:
                yield lambda frame: writer.append_data(_with_even_sides(frame))


def _with_even_sides(frame: np.ndarray) -> np.ndarray:
    """H.264 needs an even height and width."""
    return np.pad(frame, [(0, frame.shape[0] % 2), (0, frame.shape[1] % 2), (0, 0)], "edge")
