"""Keeps one pipeline running: builds it, polls it, and builds it anew after a fault."""

import logging
import math
from abc import ABC, abstractmethod
from collections import deque
from dataclasses import replace
from time import monotonic
from typing import Protocol

from axiomrl.sampling.pipeline import Blueprint, Pipeline
from axiomrl.shared.commands import CommandBox
from axiomrl.shared.messages import PIPELINE_REBUILT, Event, Fault, Finished, News

log = logging.getLogger(__name__)

WINDOW_SECONDS = 600
WAVE_SECONDS = 60


class Host(Protocol):
    """Runs a pipeline's components."""

    def poll(self, seconds: float) -> list[Event]:
        """Waits up to about that long, and returns the events."""

    def stop(self) -> list[Event]:
        """Has the learner save if it can, and ends everything."""


class Supervisor(ABC):
    """The base of `Runner` and of the sampler. `salt` goes into the seeds, so that each plays new episodes.

    The first fault that cannot be mended is kept as `failure`.
    """

    pipeline: Pipeline  # the latest

    def __init__(self, blueprint: Blueprint, salt: tuple[int, ...], commands: CommandBox | None) -> None:
        self._blueprint, self._salt, self._commands = blueprint, salt, commands
        self.recoveries = Recoveries(blueprint.config.max_restarts)
        self.host: Host | None = None
        self.failure: Fault | None = None

    @abstractmethod
    def _make_host(self, pipeline: Pipeline, starting_up: bool) -> Host: ...

    def running(self) -> Host:
        """Returns the host, which is built if there is none."""
        if self.host is None:
            count = self.recoveries.count
            self.pipeline = Pipeline(self._blueprint, (*self._salt, count), self._commands, count > 0)
            self.host = self._make_host(self.pipeline, not count)
        return self.host

    def poll(self, seconds: float) -> list[News | Finished]:
        """Waits up to about that long, recovers from any faults, and returns the other events."""
        events = self.running().poll(seconds)
        faults = [event for event in events if isinstance(event, Fault)]
        if cause := self._broken_capture(faults):
            log.warning("Going on without CUDA graphs, in new processes: %s.", cause.rstrip("."))
            config = self._blueprint.config.replace(cuda_graphs=False)
            self._blueprint = replace(self._blueprint, config=config)
            return [event for event in events + self._take_down() if isinstance(event, News)]
        news = self._without_faults(events)
        if any(fault.remedy == PIPELINE_REBUILT for fault in faults):
            # A learner that saves as its pipeline is taken down has not finished the run.
            news += [event for event in self.stop() if not isinstance(event, Finished)]
        return news

    def stop(self) -> list[News | Finished]:
        """Ends the pipeline, and returns its last news."""
        return self._without_faults(self._take_down())

    def _take_down(self) -> list[Event]:
        host, self.host = self.host, None
        return host.stop() if host else []

    def _without_faults(self, events: list[Event]) -> list[News | Finished]:
        for fault in (event for event in events if isinstance(event, Fault)):
            self.failure = self.failure or self.recoveries.admit(fault)
        return [event for event in events if not isinstance(event, Fault)]

    def _broken_capture(self, faults: list[Fault]) -> str:
        """Returns the cause if a process died while it captured a graph that the user had not asked for."""
        ended = [fault for fault in faults if fault.ends_a_process or not fault.remedy]
        is_ours = self._blueprint.config.cuda_graphs is None
        return ended[0].cause if ended and is_ours and self.pipeline.telemetry.is_capturing() else ""


class Recoveries:
    """Allows `limit` recoveries in ten minutes.

    A recovery is forgotten only once the run has made progress, or a slow fault could repeat for ever.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.count = 0
        self._recent: deque[float] = deque()
        self._progress_at = 0.0
        self._waves: dict[str, tuple[float, set[str]]] = {}  # by kind: when it began, and whom it has hit

    def note_progress(self) -> None:
        """Notes progress that a fault cannot undo, such as a new checkpoint."""
        self._progress_at = monotonic()

    def admit(self, fault: Fault) -> Fault | None:
        """Counts a recovery and returns None. If no recovery is allowed, returns the fault to end with."""
        if not fault.remedy:
            return fault
        now = monotonic()
        if self._is_in_wave(fault, now):
            self.count += 1
            return None
        while self._recent and self._recent[0] < min(now - WINDOW_SECONDS, self._progress_at):
            self._recent.popleft()
        if len(self._recent) >= self._limit:
            limit = f"more than {self._limit} recoveries in ten minutes, or with no progress (--max-restarts)"
            return Fault(f"{fault.cause}\nThat would be {limit}.", trace=fault.trace)
        self._recent.append(now)
        self.count += 1
        log.warning("%s. %s", fault.cause.rstrip("."), fault.remedy)
        log.debug("%s", fault.trace)
        return None

    def _is_in_wave(self, fault: Fault, now: float) -> bool:
        """Envs that each raise the same exception once, as when their server restarts, use one recovery."""
        began, hit = self._waves.get(fault.kind, (-math.inf, set()))
        if fault.who and fault.who not in hit and now - began < WAVE_SECONDS:
            hit.add(fault.who)
            return True
        self._waves[fault.kind] = now, {fault.who}
        return False
