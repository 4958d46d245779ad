"""The runner supervises a pipeline until the run is over, and passes the learner's messages on."""

import logging
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Any

from axiomrl.errors import RunError, SettingsError
from axiomrl.runtime.job import TrainingJob
from axiomrl.runtime.overhead import OverheadNotice
from axiomrl.runtime.processes.host import ProcessHost
from axiomrl.runtime.profiling import trace_of
from axiomrl.runtime.serial import SerialHost
from axiomrl.runtime.supervisor import Host, Supervisor
from axiomrl.sampling.pipeline import Blueprint, Pipeline
from axiomrl.shared.commands import CommandBox
from axiomrl.shared.messages import Finished, News, Rebuilding, Report, Saved, Started
from axiomrl.shared.telemetry import LAPS
from axiomrl.sources.base import POLL_SECONDS

log = logging.getLogger(__name__)

WAITING_LINE_SECONDS = 5


class Runner(Supervisor):
    """`steps` is the run's step count at this start. `observe` is called with each of the learner's messages.

    `prepared` is what the first pipeline's learner starts from. In a serial run it is the simulator that was
    built to read its spaces. Otherwise it is the probe that holds that simulator, or a spare process.
    """

    def __init__(
        self,
        blueprint: Blueprint,
        job: TrainingJob,
        observe: Callable[[News], None],
        interrupted: Callable[[], bool],
        steps: int,
        commands: CommandBox | None = None,
        prepared: Any = None,
    ) -> None:
        super().__init__(blueprint, (steps,), commands)
        self._job, self._observe, self._interrupted, self._prepared = job, observe, interrupted, prepared
        self._config = blueprint.config
        self._saved_steps = steps
        self._deadline: float | None = None
        self._finished = self._has_begun = False
        self._has_learned = False
        self._line_due: float | None = None  # while the learner waits for its first batch
        self._overhead = OverheadNotice()
        self.trace: dict[str, Any] | None = None

    def run(self) -> None:
        """Trains until the steps or the time are used up, or it is interrupted. Raises RunError."""
        try:
            while not (self._finished or self.failure or self._should_stop()):
                self._handle(self.poll(POLL_SECONDS))
                if self._line_due is not None and monotonic() >= self._line_due:
                    self._line_due = monotonic() + WAITING_LINE_SECONDS
                    if progress := self._first_batch():
                        log.info("Collecting the first batch: %s.", progress)
        finally:
            if self.host:
                self._handle(self.stop())
                self.trace = trace_of(self.pipeline) if self._config.profile else None
        if self.failure:
            advice = "" if self._config.serial else " Add --serial to run it under a debugger."
            raise RunError(f"{self.failure.in_full}The last good checkpoint is kept.{advice}")
        if not (self._has_learned or self._interrupted()) and self._should_stop():
            cause = f"--max-seconds {self._config.max_seconds:g} ran out before the first update"
            if not (progress := self._first_batch()):
                raise RunError(f"{cause}, so nothing was learned. Raise it.")
            raise RunError(
                f"{cause}: the envs had made {progress}, so nothing was learned. "
                "Raise it, or make a batch smaller with --rollout and --num-envs."
            )

    def ask_to_stop(self) -> None:
        """Tells the learner to save and stop, even while this thread is busy. A signal handler calls it."""
        if self.host:
            self.pipeline.telemetry.ask_to_stop()

    def prompt_envs(self) -> bool:
        """Has the first worker answer a callback's query. Returns whether the answer will come later."""
        if self._config.ray or self._config.is_offline or self.host is None:
            return False
        if isinstance(self.host, ProcessHost):
            return self.host.prompt_envs()
        if self._commands and self._commands.attend:
            self._commands.attend()
        return False

    def _make_host(self, pipeline: Pipeline, starting_up: bool) -> Host:
        if self._has_begun:
            self._observe(Rebuilding())
        self._has_begun = True
        if pipeline.env_states:
            with suppress(SettingsError):  # the learner will report a bad checkpoint
                pipeline.env_states.deal_out(self._job.checkpoints.newest(set_damaged_aside=True).envs)
        prepared, self._prepared = self._prepared, None  # a later pipeline starts its own
        if self._config.serial:
            return SerialHost(pipeline, self._job, self._should_stop, prepared)
        host = ProcessHost(pipeline, self._job, starting_up)
        host.start_learners(prepared)
        return host

    def _first_batch(self) -> str:
        """How much of the first batch this machine's envs have made. Empty once that is all of it."""
        if self._config.ray or self._config.is_offline:
            return ""
        plan, laps = self.pipeline.plan, self.pipeline.telemetry["workers"][:, LAPS]
        if self._config.simulator:
            made = int(laps[0]) * sum(plan.widths)
        else:  # a worker's first lap for each group builds its envs
            made = max(0, int(laps.sum()) - len(plan.groups)) * sum(plan.widths) // len(plan.groups)
        wanted = max(plan.batch_columns, sum(plan.widths)) * self._config.rollout
        return f"about {made:,} of {wanted:,} steps" if made < wanted else ""

    def _should_stop(self) -> bool:
        return self._interrupted() or (self._deadline is not None and monotonic() >= self._deadline)

    def _handle(self, events: list[News | Finished]) -> None:
        for event in events:
            if isinstance(event, Finished):
                self._finished = True
                continue
            self._has_learned |= not isinstance(event, Started)
            self._line_due = None if self._has_learned else monotonic() + WAITING_LINE_SECONDS
            if isinstance(event, Saved) and event.steps > self._saved_steps:
                self._saved_steps = event.steps
                self.recoveries.note_progress()
            if isinstance(event, Report) and self.host:
                self._overhead.check(self.pipeline, event.metrics)
            if self._deadline is None and self._config.max_seconds:
                self._deadline = monotonic() + self._config.max_seconds
            self._observe(event)
