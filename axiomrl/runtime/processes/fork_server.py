"""The parent of all workers: a single-threaded process with the env's module loaded, which forks them.

A fork shares its memory and starts at once. Each worker leads a process group, so that whatever its envs
start ends with it.
"""

import gc
import os
import time
from multiprocessing.connection import wait
from typing import NamedTuple

from axiomrl import linux
from axiomrl.envs.adapters.batch import NO_ENV
from axiomrl.runtime.processes.channels import Channels
from axiomrl.runtime.processes.child import as_child
from axiomrl.runtime.processes.spawn import EXIT_POLL_SECONDS, kill_with_descendants
from axiomrl.runtime.processes.worker_process import CLOSE_SIGNAL, run_worker
from axiomrl.sampling.actor import MakeActor
from axiomrl.sampling.pipeline import Pipeline
from axiomrl.shared.memory import Descriptor
from axiomrl.shared.telemetry import PID, RUNNING_ENV

CLOSE_SECONDS, TEND_SECONDS = 3, 0.1
# Where CPUs are short, the learner and inference go first: nothing else can do their work.
WORKER_NICENESS = 5


class WorkerEnded(NamedTuple):
    """A worker has died. `running_env` is the env that it was in, if any."""

    worker: int
    exit_code: int
    running_env: int


def run_fork_server(
    pipeline: Pipeline, channels: Channels, make_actor: MakeActor | None, lifeline: Descriptor
) -> None:
    """Keeps every worker alive until the runner closes `lifeline`, or dies."""
    os.setpgid(0, 0)  # outlive a kill of the runner's group, to clean up after it
    with as_child("the workers' parent", channels.notices):
        if not pipeline.source.starts_threads:  # a fork would wait for ever for those threads
            pipeline.source.maker.load()
        gc.freeze()  # or a collection in each worker would copy every shared page
        fork_server = ForkServer(pipeline, channels, make_actor)
        try:
            fork_server.tend(lifeline)
        finally:
            fork_server.close()


class ForkServer:
    """Forks the workers, so that they share what it has imported."""

    def __init__(self, pipeline: Pipeline, channels: Channels, make_actor: MakeActor | None) -> None:
        self._pipeline, self._channels, self._make_actor = pipeline, channels, make_actor
        self._rows = pipeline.telemetry["workers"]
        self._generations = [0] * len(self._rows)
        self._living: dict[int, int] = {}  # process id: index

    def tend(self, lifeline: Descriptor) -> None:
        """Starts every worker, and replaces any that ends, until the lifeline closes."""
        for index in range(len(self._rows)):
            self._fork(index)
        while not wait([lifeline.number], TEND_SECONDS):
            for pid in list(filter(linux.has_exited, self._living)):
                notice = self._reap(pid)
                self._channels.notices.put_nowait(notice)
                self._fork(notice.worker)

    def close(self) -> None:
        """Has the workers close their envs, and kills any that takes too long."""
        for pid in self._living:
            os.kill(pid, CLOSE_SIGNAL)
        deadline = time.monotonic() + CLOSE_SECONDS
        for pid in list(self._living):
            while not linux.has_exited(pid) and time.monotonic() < deadline:
                time.sleep(EXIT_POLL_SECONDS)
            self._reap(pid)

    def _fork(self, index: int) -> None:
        parent, pid = os.getpid(), os.fork()
        if pid == 0:
            os.setpgid(0, 0)
            linux.die_with_parent(parent)
            linux.name_process(f"axiomrl-w{index}")
            os.nice(WORKER_NICENESS)
            if pinned := self._pipeline.plan.pinned:
                linux.pin_to(pinned[index])
            run_worker(self._pipeline, self._channels, self._make_actor, index, self._generations[index])
        self._generations[index] += 1
        self._rows[index, PID] = pid
        self._living[pid] = index

    def _reap(self, pid: int) -> WorkerEnded:
        index = self._living.pop(pid)
        row = self._rows[index]
        row[PID] = 0
        kill_with_descendants(pid)  # while it is still unreaped, no other process can have its number
        notice = WorkerEnded(index, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), int(row[RUNNING_ENV]))
        row[RUNNING_ENV] = NO_ENV
        return notice
