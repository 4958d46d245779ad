"""The runner: starts a host, passes its reports up, recovers from its faults, and stops it."""

from collections.abc import Callable
from time import monotonic
from typing import Any, Protocol

from axiomrl.errors import RunError
from axiomrl.learner.offline import OfflineHost
from axiomrl.learner.trainer import Job
from axiomrl.runtime.processes.host import ProcessHost
from axiomrl.runtime.recoveries import Recoveries
from axiomrl.runtime.serial import SerialHost
from axiomrl.runtime.trace import trace_of
from axiomrl.sampling.pipeline import Blueprint, Pipeline
from axiomrl.shared.mailbox import Mailbox
from axiomrl.shared.messages import Event, Fault, Finished, Progress


class Host(Protocol):
    def poll(self) -> list[Event]:
        """What happened in the next moment."""

    def stop(self) -> list[Event]:
        """Has the learner save if it can, and ends everything."""


class Runner:
    def __init__(
        self,
        blueprint: Blueprint,
        job: Job,
        observe: Callable[[Progress], None],
        interrupted: Callable[[], bool],
        steps: int,
        env_attributes: Mailbox | None = None,
    ) -> None:
        self._blueprint, self._job, self._observe, self._interrupted = blueprint, job, observe, interrupted
        self._config, self._first_step = blueprint.config, steps
        self._deadline: float | None = None
        self.recoveries, self._env_attributes = Recoveries(self._config.max_restarts), env_attributes
        self._failure: Fault | None = None
        self._finished = False
        self.trace: dict[str, Any] | None = None

    def run(self) -> None:
        """Trains until the steps or the time are used up, or it is interrupted. Raises RunError."""
        first = True
        while not (self._finished or self._failure or self._should_stop()):
            self._run_pipeline(first)
            first = False
        if fault := self._failure:
            advice = "" if self._config.serial else " Add --serial to run it under a debugger."
            raise RunError(f"{fault.in_full}The last good checkpoint is kept.{advice}")

    def _run_pipeline(self, first: bool) -> None:
        pipeline = Pipeline(self._blueprint, (self._first_step, self.recoveries.count), self._env_attributes)
        host: Host
        if self._blueprint.offline_steps:
            host = OfflineHost(pipeline, self._job, self._should_stop, self._blueprint.offline_steps)
        elif self._config.serial:
            host = SerialHost(pipeline, self._job, self._should_stop)
        else:
            host = ProcessHost(pipeline, self._job, starting_up=first)
        broken = False
        try:
            while not (broken or self._finished or self._failure or self._should_stop()):
                for event in host.poll():
                    self._handle(event)
                    broken |= isinstance(event, Fault) and event.breaks_pipeline
        finally:
            for event in host.stop():
                # A learner that saves as its pipeline is taken down has not finished the run.
                if not (broken and isinstance(event, Finished)):
                    self._handle(event)
            self.trace = trace_of(pipeline) if self._config.profile else None

    def _should_stop(self) -> bool:
        return self._interrupted() or (self._deadline is not None and monotonic() >= self._deadline)

    def _handle(self, event: Event) -> None:
        if isinstance(event, Finished):
            self._finished = True
        elif isinstance(event, Fault):
            self._failure = self._failure or self.recoveries.admit(event)
        else:
            if self._deadline is None and self._config.max_seconds:
                self._deadline = monotonic() + self._config.max_seconds
            self._observe(event)
