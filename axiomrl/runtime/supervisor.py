"""Keeps one pipeline running: builds it, polls it, and builds it anew after a fault."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Generic, Protocol, TypeVar

from axiomrl.runtime.processes.worker_process import WORKER_REBUILT
from axiomrl.runtime.recoveries import Recoveries
from axiomrl.sampling.pipeline import Blueprint, Pipeline
from axiomrl.shared.commands import CommandBox
from axiomrl.shared.messages import Event, Fault, Finished, News

log = logging.getLogger(__name__)


class Host(Protocol):
    """Runs a pipeline's components."""

    def poll(self) -> list[Event]:
        """What happened in the next moment."""

    def stop(self) -> list[Event]:
        """Has the learner save if it can, and ends everything."""


AnyHost = TypeVar("AnyHost", bound=Host)


class Supervisor(Generic[AnyHost]):
    """`make_host` is also told whether the run is starting up. `salt` tells its episodes from others'.

    The first fault that cannot be mended is kept as `failure`.
    """

    pipeline: Pipeline  # the latest

    def __init__(
        self,
        blueprint: Blueprint,
        make_host: Callable[[Pipeline, bool], AnyHost],
        salt: tuple[int, ...],
        commands: CommandBox | None,
    ) -> None:
        self._blueprint, self._make_host, self._salt = blueprint, make_host, salt
        self._commands = commands
        self.recoveries = Recoveries(blueprint.config.max_restarts)
        self.host: AnyHost | None = None
        self.failure: Fault | None = None

    def running(self) -> AnyHost:
        """The host, which is built if there is none."""
        if self.host is None:
            count = self.recoveries.count
            self.pipeline = Pipeline(self._blueprint, (*self._salt, count), self._commands, count > 0)
            self.host = self._make_host(self.pipeline, not count)
        return self.host

    def poll(self) -> list[News | Finished]:
        """What happened in the next moment, apart from the faults, which it deals with."""
        events = self.running().poll()
        faults = [each for each in events if isinstance(each, Fault)]
        if cause := self._broken_capture(faults):
            log.warning("Going on without CUDA graphs, in new processes: %s.", cause.rstrip("."))
            config = self._blueprint.config.replace(cuda_graphs=False)
            self._blueprint = replace(self._blueprint, config=config)
            return [each for each in events + self._take_down() if isinstance(each, News)]
        news = self._without_faults(events)
        if any(fault.breaks_pipeline for fault in faults):
            # A learner that saves as its pipeline is taken down has not finished the run.
            news += [each for each in self.stop() if not isinstance(each, Finished)]
        return news

    def stop(self) -> list[News | Finished]:
        """Ends the pipeline, and returns its last news."""
        return self._without_faults(self._take_down())

    def _take_down(self) -> list[Event]:
        host, self.host = self.host, None
        return host.stop() if host else []

    def _without_faults(self, events: list[Event]) -> list[News | Finished]:
        for fault in (each for each in events if isinstance(each, Fault)):
            self.failure = self.failure or self.recoveries.admit(fault)
        return [each for each in events if not isinstance(each, Fault)]

    def _broken_capture(self, faults: list[Fault]) -> str:
        """Why a process ended as it captured a graph, if one did and graphs were left to us."""
        ended = [each for each in faults if each.breaks_pipeline or each.remedy in ("", WORKER_REBUILT)]
        is_ours = self._blueprint.config.cuda_graphs is None
        return ended[0].cause if ended and is_ours and self.pipeline.telemetry.is_capturing() else ""
