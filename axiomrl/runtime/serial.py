"""The serial host: the same components, called in turn by one thread."""

from collections.abc import Callable, Generator
from contextlib import suppress
from time import monotonic

import torch
from threadpoolctl import threadpool_limits

from axiomrl.learner.loop import Learner
from axiomrl.learner.trainer import Job
from axiomrl.runtime.serial_workers import SerialWorkers
from axiomrl.sampling.global_random import PrivateGlobals
from axiomrl.sampling.pipeline import Pipeline
from axiomrl.shared.messages import Event, Fault

POLL_SECONDS = 0.1


class StuckError(BaseException):
    """Raised, once, into whatever holds up a stop. Not an Exception, so that no env swallows it."""


class SerialHost:
    def __init__(self, pipeline: Pipeline, job: Job, should_stop: Callable[[], bool]) -> None:
        self._pipeline, self._job, self._should_stop = pipeline, job, should_stop
        self._events: list[Event] = []
        self._learner: Learner | None = None
        self._learner_globals = PrivateGlobals(0)
        self._samplers = SerialWorkers(pipeline)
        self._turns = self._take_turns()

    def poll(self) -> list[Event]:
        deadline = monotonic() + POLL_SECONDS
        try:
            for _ in self._turns:
                if self._events or monotonic() > deadline:
                    break
            else:
                self._finish()
        except StuckError:
            pass
        except Exception as error:
            self._events.append(Fault.of("training failed", error))
        return self._take_events()

    def stop(self) -> list[Event]:
        self._turns.close()
        try:
            with suppress(StuckError):
                self._finish()
            self._finish()  # again, if the save was what got interrupted
        except OSError as error:
            self._events.append(Fault.of("the learner failed", error))
        with suppress(StuckError):
            self._samplers.close()
        return self._take_events()

    def _take_turns(self) -> Generator[None, None, None]:
        threads_outside = torch.get_num_threads()
        torch.set_num_threads(1)
        with self._learner_globals.active():
            self._learner = Learner(self._pipeline, self._job, self._emit, lambda _: None, self._should_stop)
        blas = threadpool_limits(1, "blas")
        try:
            yield from self._turns_of(self._learner)
        finally:
            blas.restore_original_limits()
            torch.set_num_threads(threads_outside)

    def _turns_of(self, learner: Learner) -> Generator[None, None, None]:
        """Fills a slot of each group, then learns all it can. Pauses after each step of either."""
        yield from self._samplers.start(self._job, learner.batches.add, self._emit)
        while not learner.done:
            torch.set_num_threads(1)
            yield from self._samplers.fill_slots()
            torch.set_num_threads(self._pipeline.config.learner_threads or 1)
            while learner.batches.ready and not learner.done:
                with self._learner_globals.active():
                    learner.learn(learner.batches.take())
                yield

    def _emit(self, event: Event) -> None:
        # Whoever asks for one process wants to see a fault, not to have it mended.
        self._events.append(Fault(event.cause, trace=event.trace) if isinstance(event, Fault) else event)

    def _finish(self) -> None:
        if self._learner:
            self._learner.finish()
            self._learner = None

    def _take_events(self) -> list[Event]:
        events, self._events = self._events, []
        return events
