"""Writes reports to metrics.jsonl and TensorBoard, so that a resumed run continues one curve."""

import json
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary

from axiomrl.storage.folder import RunFolder, parsed_line

log = logging.getLogger(__name__)


class MetricsLog:
    """Uses tensorboardX's plain file writer: its SummaryWriter has a thread that a full disk would hang."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._events: EventsWriter | None = None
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
            self._events = EventsWriter(str(self._folder.path / "events"), f".{number:05}")
            self._add_event(step=steps + 1 if steps else 0, session_log=SessionLog(status=SessionLog.START))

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
        with self._surviving_a_full_disk():
            values = [Summary.Value(tag=name, simple_value=value) for name, value in known.items()]
            self._add_event(step=steps, summary=Summary(value=values))

    def close(self) -> None:
        if self._events:
            with suppress(OSError):
                self._events.close()
        self._events = None

    def _add_event(self, **fields: Any) -> None:
        if self._events:
            self._events.write_event(Event(wall_time=time.time(), **fields))
            self._events.flush()

    @contextmanager
    def _surviving_a_full_disk(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if not self._warned:
                log.warning("Could not write metrics: %s. Training goes on.", error.strerror)
            self._warned = True


def _length_up_to(lines: Iterator[bytes], steps: int) -> int:
    """The bytes up to the last whole line that is within these steps."""
    length = kept = 0
    for line in lines:
        length += len(line)
        if line.endswith(b"\n") and (parsed := parsed_line(line)) and parsed["steps"] <= steps:
            kept = length
    return kept
