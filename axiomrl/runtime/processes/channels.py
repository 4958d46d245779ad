"""What messages travel through between processes.

A small write to a pipe, and a datagram, arrive whole or not at all, so no kill can corrupt them. The queue of
full slots has a mutex, which a kill can leave locked; the runner never touches it.
"""

import logging
import os
import pickle
import queue
import socket
import struct
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from multiprocessing.connection import wait
from typing import Any

import faster_fifo

from axiomrl.sampling.plan import Plan
from axiomrl.shared.memory import Descriptor
from axiomrl.shared.messages import FullSlot

REQUEST = struct.Struct("4q")  # a Request, and the worker's generation
REPLY = struct.Struct("2q")  # a group whose actions are written, and the generation that asked
WAKE = REPLY.pack(0, -1)  # addressed to none: a slot was granted, or a callback asks for something
_PIPE_BYTES = 65_536
_INBOX_BYTES = 16 * REPLY.size  # few enough for Python's own allocator
_PIECE_BYTES = 32_768
_BYTES_PER_ENV = 4000  # in the queue: a slot's summary has each env's latest episode, with its info
_HEADER = struct.Struct("8sq")  # a random tag, and the length of the whole notice


class Pipe:
    """Carries messages of one size, from any number of writers to one reader, who reads `most` bytes at once.

    The loops that use it take its ends as plain functions, which cost no more than their system calls.
    """

    def __init__(self, most: int) -> None:
        self._most = most
        self._reader, self._writer = map(Descriptor, os.pipe())

    def fileno(self) -> int:
        return self._reader.number

    def sender(self) -> Callable[[bytes], object]:
        return partial(os.write, self._writer.number)

    def receiver(self) -> Callable[[], bytes]:
        """Its function waits for a message, and returns those that have come."""
        return partial(os.read, self._reader.number, self._most)


class Inbox(Pipe):
    """What a worker waits on: a REPLY, or WAKE."""

    def __init__(self) -> None:
        super().__init__(_INBOX_BYTES)
        os.set_blocking(self._writer.number, False)

    def wait(self) -> None:
        """Returns once there was a message, for a reader that needs only to be woken."""
        self.receiver()()

    def wake(self) -> None:
        """Wakes the reader, and never blocks."""
        with suppress(BlockingIOError):  # a worker that never waits never reads, and needs no waking
            os.write(self._writer.number, WAKE)


class Notices:
    """Carries objects of any size from children to the runner: faults, log records, events and answers.

    A notice travels in datagrams, behind a header of its own. One that a kill cuts short never arrives.
    """

    def __init__(self) -> None:
        ends = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._reader, self._writer = (Descriptor(end.detach()) for end in ends)
        os.set_blocking(self._reader.number, False)
        os.set_blocking(self._writer.number, True)  # whatever socket.setdefaulttimeout was told
        self._unfinished: defaultdict[bytes, bytearray] = defaultdict(bytearray)  # by header
        self._arrived: deque[bytearray] = deque()
        self._reading = threading.Lock()

    def __getstate__(self) -> dict[str, Descriptor]:
        return {"_reader": self._reader, "_writer": self._writer}

    def put_nowait(self, notice: Any) -> None:
        """Sends a notice. Named as logging's QueueHandler wants it, though it waits if the socket is full."""
        content = pickle.dumps(notice)
        header = _HEADER.pack(os.urandom(8), len(content))
        for start in range(0, len(content), _PIECE_BYTES):
            os.write(self._writer.number, header + content[start : start + _PIECE_BYTES])

    def wait(self, seconds: float) -> None:
        """Returns when there is a notice, or after that long."""
        wait([self._reader.number], 0 if self._arrived else seconds)

    def collect(self) -> None:
        """Empties the socket, so that no child has to wait, and keeps the notices. Any thread may call it."""
        with self._reading, suppress(BlockingIOError):
            while True:
                datagram = os.read(self._reader.number, _HEADER.size + _PIECE_BYTES)
                header = datagram[: _HEADER.size]
                self._unfinished[header] += datagram[_HEADER.size :]
                if len(self._unfinished[header]) == _HEADER.unpack(header)[1]:
                    self._arrived.append(self._unfinished.pop(header))

    def drain(self) -> Iterator[Any]:
        """Gives the notices that have arrived, apart from log records, which it logs."""
        self.collect()
        for _ in range(len(self._arrived)):
            notice = pickle.loads(self._arrived.popleft())
            if isinstance(notice, logging.LogRecord):
                logging.getLogger(notice.name).log(notice.levelno, "%s", notice.getMessage())
            else:
                yield notice


class Channels:
    def __init__(self, plan: Plan, central_inferences: int) -> None:
        self.requests = [Pipe(_PIPE_BYTES) for _ in range(central_inferences)]
        self.inboxes = [Inbox() for _ in plan.workers]
        self.inbox_of_group = [self.inboxes[worker] for worker in plan.worker_of_group]
        self.notices = Notices()
        room = max(2_000_000, _BYTES_PER_ENV * max(map(len, plan.groups), default=0))
        self._full_slots = faster_fifo.Queue(room, loads=pickle.loads, dumps=pickle.dumps)

    def submit(self, full: FullSlot) -> None:
        """Tells the learner of a full slot, and waits if its queue is full."""
        while True:
            with suppress(queue.Full):  # a wait in steps lets signal handlers run
                return self._full_slots.put(full, timeout=0.5)

    def full_slots(self, timeout: float) -> list[FullSlot]:
        """Returns the slots that were submitted, after waiting up to that many seconds for one."""
        try:
            return self._full_slots.get_many(block=timeout > 0, timeout=timeout)
        except queue.Empty:
            return []

    def wake(self, groups: Iterable[int]) -> None:
        for inbox in {self.inbox_of_group[group] for group in groups}:
            inbox.wake()
