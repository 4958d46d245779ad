"""Times an env's steps, to tell one that computes from one that waits, as for a remote simulator."""

import resource
from contextlib import closing
from time import perf_counter, process_time
from typing import Any

import psutil

from axiomrl.envs.source import EnvSource, Pace

MOST_STEPS, MOST_SECONDS = 1000, 0.5
SHORTEST_WAIT = 0.05  # seconds in all; less may be a file that is read once


def pace_of(source: EnvSource, envs: int, env: Any) -> Pace:
    """Steps that env of the source at random, and closes it. It holds that many `envs`. Raises if it does."""
    with closing(source.random_steps([env].pop, envs)) as steps:
        next(steps)  # which may set things up
        began, others_before, waited, count = perf_counter(), _descendants_seconds(), 0.0, 0
        while count < MOST_STEPS and perf_counter() - began < MOST_SECONDS:
            idle, sleeps = perf_counter() - process_time(), _sleeps()
            next(steps)
            count += 1
            if _sleeps() > sleeps:  # or a busy machine would pass for an env that waits
                waited += perf_counter() - process_time() - idle
        spent, waited = perf_counter() - began, waited - (_descendants_seconds() - others_before)
    if waited < SHORTEST_WAIT or source.maker.native:  # which waits once for all its envs
        waited = 0
    return Pace((spent - waited) / count / envs, waited / count)


def _sleeps() -> int:
    return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw


def _descendants_seconds() -> float:
    """Their CPU time. To wait for a process of the env's own is to compute."""
    return sum(sum(each.cpu_times()[:2]) for each in psutil.Process().children(recursive=True))
