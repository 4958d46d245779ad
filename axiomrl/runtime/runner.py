"""The runner: trains under a supervisor until the run is over, and passes the learner's news up."""

from collections.abc import Callable
from time import monotonic
from typing import Any

from axiomrl.errors import RunError
from axiomrl.runtime.job import TrainingJob
from axiomrl.runtime.processes.host import ProcessHost
from axiomrl.runtime.processes.spare import Spare
from axiomrl.runtime.serial import SerialHost
from axiomrl.runtime.supervisor import Host, Supervisor
from axiomrl.runtime.trace import trace_of
from axiomrl.sampling.pipeline import Blueprint, Pipeline
from axiomrl.shared.commands import CommandBox
from axiomrl.shared.messages import Finished, News, Saved


class Runner:
    """`steps` are those that the run has already.

    `simulator` is the one that was built to read its spaces: the env itself in a serial run, and otherwise
    the probe that holds it. Without one, a `spare` becomes the learner.
    """

    def __init__(
        self,
        blueprint: Blueprint,
        job: TrainingJob,
        observe: Callable[[News], None],
        interrupted: Callable[[], bool],
        steps: int,
        commands: CommandBox | None = None,
        simulator: Any = None,
        spare: Spare | None = None,
    ) -> None:
        self._simulator, self._spare = simulator, spare
        self._config, self._job, self._observe, self._interrupted = (
            blueprint.config,
            job,
            observe,
            interrupted,
        )
        self._supervisor = Supervisor(blueprint, self._make_host, (steps,), commands)
        self.recoveries, self._saved_steps = self._supervisor.recoveries, steps
        self._deadline: float | None = None
        self._finished = False
        self.trace: dict[str, Any] | None = None

    def run(self) -> None:
        """Trains until the steps or the time are used up, or it is interrupted. Raises RunError."""
        supervisor = self._supervisor
        try:
            while not (self._finished or supervisor.failure or self._should_stop()):
                self._handle(supervisor.poll())
        finally:
            if supervisor.host:
                self._handle(supervisor.stop())
                self.trace = trace_of(supervisor.pipeline) if self._config.profile else None
        if fault := supervisor.failure:
            advice = "" if self._config.serial else " Add --serial to run it under a debugger."
            raise RunError(f"{fault.in_full}The last good checkpoint is kept.{advice}")

    def ask_to_stop(self) -> None:
        """Has the learner save at once, whatever this thread is doing. A signal handler calls it."""
        if self._supervisor.host:
            self._supervisor.pipeline.telemetry.ask_to_stop()

    def prompt_envs(self) -> bool:
        """Has the first env look at its commands. Returns False if none is there to answer."""
        host, config = self._supervisor.host, self._config
        if config.ray or config.dataset or host is None:
            return False
        if isinstance(host, ProcessHost):
            return host.prompt_envs(bool(config.simulator))
        if (commands := self._supervisor.pipeline.commands) and commands.attend:
            commands.attend()
        return False

    def _make_host(self, pipeline: Pipeline, starting_up: bool) -> Host:
        simulator, spare = self._simulator, self._spare
        self._simulator = self._spare = None  # a later pipeline starts its own
        if self._config.serial:
            return SerialHost(pipeline, self._job, self._should_stop, simulator)
        return ProcessHost(pipeline, self._job, starting_up, simulator or spare)

    def _should_stop(self) -> bool:
        return self._interrupted() or (self._deadline is not None and monotonic() >= self._deadline)

    def _handle(self, events: list[News | Finished]) -> None:
        for event in events:
            if isinstance(event, Finished):
                self._finished = True
                continue
            if isinstance(event, Saved) and event.steps > self._saved_steps:
                self._saved_steps = event.steps
                self.recoveries.note_progress()
            if self._deadline is None and self._config.max_seconds:
                self._deadline = monotonic() + self._config.max_seconds
            self._observe(event)
