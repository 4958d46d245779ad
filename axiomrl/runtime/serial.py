"""The serial host: the same components, called in turn by one thread."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from time import monotonic
from typing import Any

import torch
from threadpoolctl import threadpool_limits

from axiomrl.device.cuda import as_current
from axiomrl.device.precision import using_precision
from axiomrl.errors import RunError
from axiomrl.learner.loop import Learner
from axiomrl.runtime.job import TrainingJob
from axiomrl.runtime.learners import build_learner
from axiomrl.sampling.global_random import PrivateGlobals
from axiomrl.sampling.pipeline import Pipeline
from axiomrl.shared.messages import Event, Fault
from axiomrl.sources.base import POLL_SECONDS
from axiomrl.sources.serial import SerialSource


class StuckError(BaseException):
    """Raised, once, into whatever holds up a stop. Not an Exception, so that no env swallows it."""


class SerialHost:
    """Does its work while it is polled. It puts torch's threads, precision and GPU back when it stops."""

    def __init__(
        self, pipeline: Pipeline, job: TrainingJob, should_stop: Callable[[], bool], simulator: Any = None
    ) -> None:
        self._simulator = simulator
        self._pipeline, self._job, self._should_stop = pipeline, job, should_stop
        self._events: list[Event] = []
        self._source: SerialSource | None = None
        self._learner: Learner | None = None
        self._globals, self._cleanup = PrivateGlobals(0), ExitStack()

    def poll(self) -> list[Event]:
        """Works for a moment, or until something happens."""
        deadline = monotonic() + POLL_SECONDS
        try:
            with self._globals.active():
                self._learner = learner = self._learner or self._start()
                while not (learner.progress.done or self._events or monotonic() > deadline):
                    learner.step()
            if learner.progress.done:
                self._finish()
        except StuckError:
            pass
        except (Exception, SystemExit) as error:
            self._events.append(Fault.of("training failed", error).unmended)
        return self._take_events()

    def stop(self) -> list[Event]:
        """Saves, and closes the envs."""
        try:
            with suppress(StuckError):
                self._finish()
            self._finish()  # again, if the save was what got interrupted
        except (OSError, RunError) as error:
            self._events.append(Fault.of("the learner failed", error).unmended)
        with self._cleanup, suppress(StuckError), self._globals.active():
            if self._source:
                self._source.close()
        return self._take_events()

    def _start(self) -> Learner:
        pipeline, cleanup = self._pipeline, self._cleanup
        cleanup.callback(torch.set_num_threads, torch.get_num_threads())
        cleanup.enter_context(threadpool_limits(1, "blas"))
        cleanup.enter_context(as_current(pipeline.config.device))
        cleanup.enter_context(using_precision(pipeline.config))
        torch.set_num_threads(pipeline.config.learner_threads or 1)
        self._source = SerialSource(pipeline, self._job, self._emit) if pipeline.has_workers else None
        return build_learner(
            pipeline, self._job, self._source, self._emit, self._should_stop, 0, self._simulator
        )

    def _emit(self, event: Event) -> None:
        self._events.append(event.unmended if isinstance(event, Fault) else event)

    def _finish(self) -> None:
        if self._learner:
            self._learner.progress.finish()
            self._learner = None

    def _take_events(self) -> list[Event]:
        events, self._events = self._events, []
        return events
