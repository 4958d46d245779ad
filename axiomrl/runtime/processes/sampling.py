"""The main functions of the processes that sample: the fork server, its workers, and central inference."""

import gc
import math
import os
import signal
import time
from contextlib import closing, suppress
from multiprocessing.connection import wait
from typing import NamedTuple

from axiomrl import linux
from axiomrl.compiler.machine import Machine
from axiomrl.envs.adapters.batch import NO_ENV
from axiomrl.runtime.processes.channels import REPLY, REQUEST, Channels
from axiomrl.runtime.processes.child import EXIT_POLL_SECONDS, as_child, kill_with_descendants
from axiomrl.sampling.actor import MakeActor
from axiomrl.sampling.global_random import seed_globals
from axiomrl.sampling.inference import Inference
from axiomrl.sampling.pipeline import Pipeline, Stream
from axiomrl.sampling.worker import RolloutWorker
from axiomrl.shared.memory import Descriptor
from axiomrl.shared.messages import WORKER_REBUILT, Request
from axiomrl.shared.stop_signals import handling, leaving_stops_to_the_runner
from axiomrl.shared.telemetry import PID, READY, RUNNING_ENV

CLOSE_SIGNAL = signal.SIGUSR2  # has a worker close its envs and end, even from inside a step
CLOSE_SECONDS = 3
TEND_SECONDS = 0.1
# Where CPUs are short, the learner and inference go first: nothing else can do their work.
WORKER_NICENESS = 5
NICENESS_RATIO = 1.25  # Linux gives a process that much less CPU time for each step of niceness
CROWDED = 4  # workers per CPU
LONGEST_PAUSE_SECONDS = 0.002


class WorkerEnded(NamedTuple):
    """A worker has died. `running_env` is the env that it was in, if any."""

    worker: int
    exit_code: int
    running_env: int


def run_fork_server(
    pipeline: Pipeline, channels: Channels, make_actor: MakeActor | None, lifeline: Descriptor
) -> None:
    """Keeps every worker alive until the runner closes `lifeline`, or dies.

    This process has one thread, and the env's module loaded. A fork shares its memory and starts at once.
    """
    linux.outlive_parent()  # to clean up after it
    generations = [0] * len(pipeline.plan.workers)
    living: dict[int, int] = {}  # each worker's index, by its process id

    def fork(index: int) -> None:
        parent = os.getpid()
        if (pid := os.fork()) == 0:
            os.setpgid(0, 0)  # so that whatever its envs start ends with it
            linux.die_with_parent(parent)
            run_worker(pipeline, channels, make_actor, index, generations[index])
        generations[index] += 1
        pipeline.telemetry["workers"][index, PID] = pid
        living[pid] = index

    def reap(pid: int) -> WorkerEnded:
        index = living.pop(pid)
        row = pipeline.telemetry["workers"][index]
        row[PID] = 0
        kill_with_descendants(pid)  # while it is still unreaped, no other process can have its number
        ended = WorkerEnded(index, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), int(row[RUNNING_ENV]))
        row[RUNNING_ENV] = NO_ENV
        return ended

    with as_child("the workers' parent", channels.notices):
        if not pipeline.source.starts_threads:  # a fork would wait for ever for those threads
            pipeline.source.maker.load()
        if make_actor and pipeline.acting_programs:
            Machine(pipeline.acting_programs[0].code)  # starts LLVM here, and not again in every worker
        gc.freeze()  # or a collection in each worker would copy every shared page
        try:
            for index in range(len(generations)):
                fork(index)
            while not wait([lifeline.number], TEND_SECONDS):
                for ended in [reap(pid) for pid in list(living) if linux.exit_code(pid) is not None]:
                    channels.notices.put_nowait(ended)
                    fork(ended.worker)
        finally:
            _close_workers(list(living))
            for pid in list(living):
                reap(pid)


def _close_workers(pids: list[int]) -> None:
    """Has the workers close their envs, and gives them a while to end."""
    for pid in pids:
        os.kill(pid, CLOSE_SIGNAL)
    deadline = time.monotonic() + CLOSE_SECONDS
    while None in map(linux.exit_code, pids) and time.monotonic() < deadline:
        time.sleep(EXIT_POLL_SECONDS)


class _Close(BaseException):
    pass


def run_worker(
    pipeline: Pipeline, channels: Channels, make_actor: MakeActor | None, index: int, generation: int
) -> None:
    """The main function of a worker. With `make_actor`, it does its own inference."""
    with (
        as_child(f"worker {index}", channels.notices, WORKER_REBUILT),
        suppress(_Close),
        leaving_stops_to_the_runner(),
        handling([CLOSE_SIGNAL], _close),
    ):
        linux.name_process(f"w{index}")
        os.nice(worker_niceness(len(pipeline.plan.workers), linux.granted_cpus()))
        if pinned := pipeline.plan.pinned:
            linux.pin_to(pinned[index])
        pipeline.source.maker.load()  # unless the fork server has
        if make_actor:
            pipeline.telemetry.claim("inference", index)
        inference = Inference(pipeline, make_actor, index, generation) if make_actor else None
        seed_globals(pipeline.seed(Stream.GLOBALS, index, generation))
        worker = RolloutWorker(pipeline, index, generation, channels.submit, channels.notices.put_nowait)
        with closing(worker):
            worker.start()
            gc.freeze()  # or every full collection would walk through every env
            pipeline.telemetry["workers"][index, READY] = True
            if inference is None:
                _sample_with_central_inference(worker, channels, generation)
            else:
                _sample_with_local_inference(worker, channels, inference)


def worker_niceness(workers: int, cpus: int) -> int:
    """The workers that share a CPU together get the time of one, or many would starve the learner."""
    return WORKER_NICENESS + round(math.log(max(1, workers / cpus), NICENESS_RATIO))


def _sample_with_central_inference(worker: RolloutWorker, channels: Channels, generation: int) -> None:
    receive = channels.inboxes[worker.index].receiver()
    send = channels.requests[worker.index % len(channels.requests)].sender()
    step, pack, unpack = worker.step, REQUEST.pack, REPLY.iter_unpack
    while True:
        for first in worker.begin_slots():
            send(pack(*first, generation))
        look_for_slots = False
        while not look_for_slots:
            for group, addressed_to in unpack(receive()):
                if addressed_to == generation and (request := step(group)):
                    send(pack(group, request[1], request[2], generation))
                else:
                    look_for_slots = True


def _sample_with_local_inference(worker: RolloutWorker, channels: Channels, inference: Inference) -> None:
    request: Request | None
    while True:
        firsts = worker.begin_slots()
        for request in firsts:
            while request:
                inference.serve((request,))
                request = worker.step(request[0])
        if not firsts:
            channels.inboxes[worker.index].wait()


def _close(*_: object) -> None:
    raise _Close


def run_inference(pipeline: Pipeline, channels: Channels, make_actor: MakeActor, index: int) -> None:
    with as_child("inference", channels.notices):
        pipeline.telemetry.claim("inference", index)
        inference = Inference(pipeline, make_actor, index)
        receive = channels.requests[index].receiver()
        replies = [inbox.sender() for inbox in channels.inbox_of_group]
        crowded = len(pipeline.plan.workers) >= CROWDED * linux.granted_cpus()
        while True:
            # By group: a dead worker's last request gives way to its successor's.
            latest = {message[0]: message for message in REQUEST.iter_unpack(receive())}
            started = time.perf_counter()
            inference.serve([message[:3] for message in latest.values()])
            for group, _, _, generation in latest.values():
                replies[group](REPLY.pack(group, generation))
            if crowded and 2 * len(latest) < len(inference.groups):
                # The CPUs have workers enough to run, and a larger batch costs little more than a small one.
                time.sleep(min(time.perf_counter() - started, LONGEST_PAUSE_SECONDS))
