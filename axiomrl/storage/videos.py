"""A run's videos, and the checkpoints that wait to be filmed."""

import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from axiomrl.storage.folder import RunFolder, queued_checkpoints, write_atomically
from axiomrl.storage.metrics import gif_record


class Video(NamedTuple):
    """A GIF of one episode, played by the checkpoint of these steps. `task` is empty in a run with none."""

    steps: int
    task: str
    file: Path

    @property
    def tag(self) -> str:
        """Its name in TensorBoard and in W&B."""
        return f"video/{self.task}" if self.task else "video"


class Videos:
    """All work in hand lies in the run's `unfilmed` folder, so that a resume takes it up."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder

    def of(self, steps: int, task: str) -> Video:
        return Video(steps, task, self._folder.videos / f"step-{steps}{task and '-' + task}.gif")

    def waiting(self) -> list[Path]:
        """The copies of the checkpoints that are still to be filmed, the oldest first."""
        return queued_checkpoints(self._folder.unfilmed)

    def enqueue(self, steps: int, checkpoint: Path) -> None:
        """Copies a checkpoint to wait for its videos, unless it has some already."""
        if all(video.steps != steps for video, _ in self._found(self._folder.videos, "gif")):
            self._folder.unfilmed.mkdir(exist_ok=True)
            write_atomically(self._folder.unfilmed / f"{steps}.pt", checkpoint.read_bytes())

    def draft_of(self, video: Video) -> Path:
        """Where its GIF is written. A resume films a video again unless `add` has moved that."""
        return self._folder.unfilmed / video.file.name

    def add(self, video: Video) -> None:
        """Puts a finished draft in its place, where it waits to be logged.

        Its record for TensorBoard is made here, since the checksum would hold the runner up for seconds.
        """
        gif = self.draft_of(video).read_bytes()
        width, height = struct.unpack_from("<HH", gif, len(b"GIF89a"))
        record = gif_record(video.steps, video.tag, gif, width, height)
        write_atomically(self._folder.unfilmed / f"{video.file.stem}.record", record)
        self._folder.videos.mkdir(exist_ok=True)
        self.draft_of(video).replace(video.file)

    def take_new(self) -> Iterator[tuple[Video, bytes]]:
        """Yields each video that has not been logged yet, with its record for TensorBoard."""
        for video, file in self._found(self._folder.unfilmed, "record"):
            if video.file.exists():
                yield video, file.read_bytes()
                file.unlink()

    def go_back_to(self, steps: int) -> None:
        """Sets aside the videos that lie beyond the checkpoint that a run goes on from."""
        in_hand = [*self._found(self._folder.unfilmed, "record"), *self._found(self._folder.unfilmed, "gif")]
        unlogged = [file for video, file in in_hand if video.steps > steps]
        for file in [*unlogged, *(file for file in self.waiting() if int(file.stem) > steps)]:
            file.unlink()
        for video, file in self._found(self._folder.videos, "gif"):
            if video.steps > steps:
                self._folder.discarded.mkdir(exist_ok=True)
                file.replace(self._folder.discarded / file.name)

    def _found(self, folder: Path, suffix: str) -> list[tuple[Video, Path]]:
        names = {file: re.fullmatch(r"step-(\d+)-?(.*)", file.stem) for file in folder.glob(f"*.{suffix}")}
        return sorted((self.of(int(name[1]), name[2]), file) for file, name in names.items() if name)
