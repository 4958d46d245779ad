"""The serial host: the same components, called in turn by one thread."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from time import monotonic
from typing import Any

from threadpoolctl import threadpool_limits

from axiomrl.device.cuda import as_current
from axiomrl.device.precision import using_precision
from axiomrl.device.threads import torch_threads
from axiomrl.errors import RunError
from axiomrl.learner.loop import Learner
from axiomrl.runtime.job import TrainingJob
from axiomrl.runtime.learners import build_learner
from axiomrl.sampling.global_random import PrivateGlobals
from axiomrl.sampling.pipeline import Pipeline
from axiomrl.shared.messages import Event, Fault
from axiomrl.shared.stop_signals import StuckError
from axiomrl.sources.serial import SerialSource


class SerialSampling:
    """Hosts the workers without a learner. It recovers from no fault, since `--serial` is for debugging."""

    def __init__(self) -> None:
        self._events: list[Event] = []
        self._source: SerialSource | None = None

    def open_source(self, pipeline: Pipeline, job: TrainingJob) -> SerialSource:
        """Returns the source that steps the workers as it is asked for batches."""
        self._source = SerialSource(pipeline, job, self._emit)
        return self._source

    def poll(self, seconds: float) -> list[Event]:
        events, self._events = self._events, []
        return events

    def stop(self) -> list[Event]:
        if self._source:
            self._source.close()
        return []

    def _emit(self, event: Event) -> None:
        self._events.append(Fault(event.cause, trace=event.trace) if isinstance(event, Fault) else event)


class SerialHost(SerialSampling):
    """Learns while it is polled. It puts torch's threads, precision and GPU back when it stops."""

    def __init__(
        self, pipeline: Pipeline, job: TrainingJob, should_stop: Callable[[], bool], simulator: Any
    ) -> None:
        super().__init__()
        self._pipeline, self._job, self._should_stop, self._simulator = pipeline, job, should_stop, simulator
        self._learner: Learner | None = None
        self._globals = PrivateGlobals(0)
        self._cleanup = ExitStack()

    def poll(self, seconds: float) -> list[Event]:
        """Works for that long, or until something happens."""
        deadline = monotonic() + seconds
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
            self._emit(Fault.of("training failed", error))
        return super().poll(0)

    def stop(self) -> list[Event]:
        """Saves, and closes the envs."""
        try:
            with suppress(StuckError):
                self._finish()
            self._finish()  # again, if the save was what got interrupted
        except (OSError, RunError) as error:
            self._emit(Fault.of("the learner failed", error))
        with self._cleanup, suppress(StuckError), self._globals.active():
            super().stop()
        return super().poll(0)

    def _start(self) -> Learner:
        pipeline, cleanup = self._pipeline, self._cleanup
        cleanup.enter_context(threadpool_limits(1, "blas"))
        cleanup.enter_context(as_current(pipeline.config.device))
        cleanup.enter_context(using_precision(pipeline.config))
        cleanup.enter_context(torch_threads(pipeline.config.learner_threads or 1))
        source = self.open_source(pipeline, self._job) if pipeline.has_workers else None
        return build_learner(pipeline, self._job, source, self._emit, self._should_stop, 0, self._simulator)

    def _finish(self) -> None:
        if self._learner:
            self._learner.progress.finish()
            self._learner = None
