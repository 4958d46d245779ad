"""Writes frames as MP4 or GIF. Needs no display."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import imageio.v2 as imageio
import imageio_ffmpeg  # noqa: F401  (imageio would miss it only at the first frame)
import numpy as np
from PIL import Image

from axiomrl.storage.folder import replacing

SHORTEST_GIF_FRAME_MS = 20  # browsers slow shorter ones down


@contextmanager
def video(file: Path, fps: float, longest_side: int = 0) -> Iterator[Callable[[np.ndarray], None]]:
    """Gives a function that adds a frame [height, width, 3] to an MP4 or a GIF.

    A GIF's frames are shrunk to any `longest_side`.
    """
    with replacing(file) as draft:
        if file.suffix.lower() == ".gif":
            frames: list[Image.Image] = []
            yield lambda frame: frames.append(_with_palette(frame, longest_side))
            duration = max(SHORTEST_GIF_FRAME_MS, 1000 / fps)
            frames[0].save(draft, save_all=True, append_images=frames[1:], duration=duration, loop=0)
        else:
            with imageio.get_writer(draft, fps=fps, macro_block_size=1) as writer:
                yield lambda frame: writer.append_data(_with_even_sides(frame))


def _with_palette(frame: np.ndarray, longest_side: int) -> Image.Image:
    """A GIF's frames are kept until the end, and a palette makes each pixel one byte."""
    picture = Image.fromarray(frame)
    if longest_side:
        picture.thumbnail((longest_side, longest_side))
    return picture.quantize(method=Image.Quantize.FASTOCTREE)


def _with_even_sides(frame: np.ndarray) -> np.ndarray:
    """H.264 needs an even height and width."""
    return np.pad(frame, [(0, frame.shape[0] % 2), (0, frame.shape[1] % 2), (0, 0)], "edge")
