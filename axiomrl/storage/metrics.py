"""Writes reports to metrics.jsonl and TensorBoard, so that a resumed run continues one curve."""

import json
import logging
import socket
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import masked_crc32c

from axiomrl.storage.folder import RunFolder, parsed_line

log = logging.getLogger(__name__)


class MetricsLog:
    """Writes TensorBoard's file itself, since a full disk would hang the thread of a SummaryWriter."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._events: BinaryIO | None = None
        self._warned = False
        self._last: tuple[int, dict[str, Any]] | None = None  # the latest line's offset and content

    def continue_from(self, steps: int) -> None:
        """Sets aside what lies beyond these steps, since the weights that it describes are gone."""
        self.close()
        self._last = None
        with self._surviving_a_full_disk():
            with self._folder.metrics.open("ab+") as file:
                file.seek(0)
                file.seek(length := _length_up_to(file, steps))
                self._folder.keep_discarded(self._folder.metrics, file.read())
                file.truncate(length)
            # TensorBoard reads files in the order of their names, and skips the first restart marker.
            number = len(list(self._folder.path.glob("events.out.tfevents.*")))
            name = f"events.out.tfevents.{int(time.time())}.{socket.gethostname()}.{number:05}"
            self._events = (self._folder.path / name).open("wb")
        self.add_record(_record(file_version="brain.Event:2"))
        restart = SessionLog(status=SessionLog.START)
        self.add_record(_record(step=steps + 1 if steps else 0, session_log=restart))

    def write(self, metrics: dict[str, Any]) -> None:
        self._put(metrics, None)
        self.add_scalars(metrics["steps"], metrics)

    def amend(self, more: dict[str, Any]) -> None:
        """Adds to the latest line, if this start has written one."""
        if more and self._last:
            start, metrics = self._last
            self._put(metrics | more, start)
            self.add_scalars(metrics["steps"], more)

    def _put(self, metrics: dict[str, Any], start: int | None) -> None:
        self._last = None
        with self._surviving_a_full_disk(), self._folder.metrics.open("ab", buffering=0) as file:
            line = json.dumps(metrics).encode() + b"\n"
            length = file.tell() if start is None else file.truncate(min(start, file.tell()))
            if file.write(line) == len(line):
                self._last = length, dict(metrics)
            else:
                file.truncate(length)

    def add_scalars(self, steps: int, scalars: dict[str, Any]) -> None:
        """Writes to TensorBoard alone."""
        known = {name: value for name, value in scalars.items() if value is not None and name != "steps"}
        values = [Summary.Value(tag=name, simple_value=value) for name, value in known.items()]
        self.add_record(_record(step=steps, summary=Summary(value=values)))

    def add_record(self, record: bytes) -> None:
        """Appends to TensorBoard's file."""
        with self._surviving_a_full_disk():
            if self._events:
                self._events.write(record)
                self._events.flush()

    def close(self) -> None:
        if self._events:
            with suppress(OSError):
                self._events.close()
        self._events = None

    @contextmanager
    def _surviving_a_full_disk(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if not self._warned:
                log.warning("Could not write metrics: %s. Training goes on.", error.strerror)
            self._warned = True


def gif_record(steps: int, tag: str, gif: bytes, width: int, height: int) -> bytes:
    """The record of a video, which TensorBoard plays among its images."""
    image = Summary.Image(width=width, height=height, colorspace=3, encoded_image_string=gif)
    return _record(step=steps, summary=Summary(value=[Summary.Value(tag=tag, image=image)]))


def _record(**fields: Any) -> bytes:
    """An event as TensorBoard's files hold it: its length and its content, each with a checksum."""
    content = Event(wall_time=time.time(), **fields).SerializeToString()
    parts = (struct.pack("<Q", len(content)), content)
    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in parts)


def _length_up_to(lines: Iterator[bytes], steps: int) -> int:
    """The bytes up to the last whole line that is within these steps."""
    length = kept = 0
    for line in lines:
        length += len(line)
        if line.endswith(b"\n") and (parsed := parsed_line(line)) and parsed["steps"] <= steps:
            kept = length
    return kept
