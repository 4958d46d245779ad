"""The learner's events on their way to the runner, over signal-slot-mp.

A learner that is killed can leave that queue's mutex locked for good. So a thread of its own reads it, and
is simply abandoned if that happens.
"""

import queue
import threading
from collections.abc import Callable

from signal_slot.signal_slot import EventLoop, EventLoopObject

from axiomrl.shared.messages import Event

_SIGNAL = "event"


class Emitter(EventLoopObject):
    """The learner's end of its events."""

    def send(self, event: Event) -> None:
        """Passes it to the runner."""
        self.emit(_SIGNAL, event)


class _Receiver(EventLoopObject):
    deliver: Callable[[Event], None] | None = None  # set once the loop has been pickled for the learner

    def on_event(self, event: Event) -> None:
        assert self.deliver
        self.deliver(event)


class LearnerEvents:
    """The runner's end of the learner's events. A thread receives them, so that the learner never waits."""

    def __init__(self) -> None:
        self._loop = EventLoop("runner")
        self.emitter, self._receiver = Emitter(self._loop, "learner"), _Receiver(self._loop, "receiver")
        self.emitter.connect(_SIGNAL, self._receiver.on_event)
        self._arrived: queue.SimpleQueue[Event] = queue.SimpleQueue()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._listen, name="learner events", daemon=True)

    def start(self) -> None:
        """Comes after the learner has been given its `emitter`."""
        self._receiver.deliver = self._arrived.put
        self._thread.start()

    def drain(self) -> list[Event]:
        """Those that have arrived since the last call."""
        return [self._arrived.get() for _ in range(self._arrived.qsize())]

    def close(self) -> None:
        """Waits for the events that are on their way."""
        self._closing.set()
        if self._thread.is_alive():
            self._thread.join(timeout=1)

    def _listen(self) -> None:
        while not (self._closing.is_set() and self._loop.signal_queue.empty()):
            self._loop.process_events()
