"""Times an env's steps, to tell one that computes from one that waits, as for a remote simulator."""

import resource
from collections.abc import Iterator
from contextlib import closing, contextmanager
from time import perf_counter, process_time
from typing import Any

import psutil

from axiomrl.envs.making.source import EnvSource, Pace

MOST_STEPS, MOST_SECONDS = 1000, 0.5
SHORTEST_WAIT = 0.05  # seconds in all; less may be a file that is read once


def pace_of(source: EnvSource, envs: int, env: Any) -> Pace:
    """Times random steps of that env, which holds so many `envs`, and closes it."""
    times: list[tuple[float, float]] = []  # of each step: the seconds that it computed, and that it slept

    @contextmanager
    def timed() -> Iterator[None]:  # the step alone, since drawing its actions can cost several times more
        began, cpu_before, sleeps = perf_counter(), process_time(), _sleeps()
        yield
        cpu = process_time() - cpu_before
        has_slept = _sleeps() > sleeps  # or a busy machine would pass for an env that waits
        times.append((cpu, max(0, perf_counter() - began - cpu) if has_slept else 0))

    def sample(steps: Iterator[Any]) -> Pace:
        times.clear()
        deadline = perf_counter() + MOST_SECONDS
        others_before = _descendants_seconds()
        while not times or (len(times) < MOST_STEPS and perf_counter() < deadline):
            next(steps)
        computed, slept = map(sum, zip(*times, strict=True))
        waited = slept - (_descendants_seconds() - others_before)
        if waited < SHORTEST_WAIT or source.maker.native:  # which waits once for all its envs
            waited = 0
        return Pace((computed + slept - waited) / len(times) / envs, waited / len(times))

    with closing(source.random_steps([env].pop, envs, timed)) as steps:
        next(steps)  # which may set things up
        pace = sample(steps)
        if pace.waiting:  # which must happen again, or it was a single pause, as for a connection
            pace = min(pace, sample(steps), key=lambda timed: timed.waiting)
    return pace


def _sleeps() -> int:
    return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw


def _descendants_seconds() -> float:
    """The CPU time of this process's descendants. To wait for a process of the env's own is to compute."""
    return sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children(recursive=True))
