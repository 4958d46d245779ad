"""The process host: starts the children of one pipeline, watches them and ends them."""

import logging
import os
import signal
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import wait
from time import monotonic
from typing import Any

from axiomrl.buffers.shared import Descriptor
from axiomrl.engine.board import PID, READY
from axiomrl.engine.job import Job
from axiomrl.engine.messages import Event, Fault
from axiomrl.engine.pipeline import Pipeline
from axiomrl.engine.processes.channels import Channels
from axiomrl.engine.processes.child import REPORTED_FAILURE, describe_ending
from axiomrl.engine.processes.events import LearnerEvents
from axiomrl.engine.processes.inference_process import run_inference
from axiomrl.engine.processes.learner_process import run_learner
from axiomrl.engine.processes.nursery import CLOSE_SECONDS, WorkerEnded, run_nursery
from axiomrl.engine.processes.spawn import Child, kill_with_descendants
from axiomrl.engine.processes.watchdog import STALL_SECONDS, Watchdog
from axiomrl.engine.processes.worker_process import TRACEBACK_SIGNAL, WORKER_REBUILT
from axiomrl.engine.torch_actor import actor_maker
from axiomrl.engine.worker import name_envs
from axiomrl.envs.batch import ALL_ENVS, NO_ENV

log = logging.getLogger(__name__)

POLL_SECONDS = 0.1
SAVE_SECONDS = 7.5  # that a stop waits for the learner; schedulers commonly allow ten
PIPELINE_REBUILT = "The pipeline is being rebuilt from the newest checkpoint."


class ProcessHost:
    """While `starting_up`, which lasts until every worker has built its envs, no fault is mended."""

    def __init__(self, pipeline: Pipeline, job: Job, starting_up: bool) -> None:
        self._pipeline, self._board, self._starting_up = pipeline, pipeline.board, starting_up
        central = pipeline.plan.inferences if pipeline.config.inference == "central" else 0
        self._channels, self._events = Channels(pipeline.plan, central), LearnerEvents()
        self._hung: set[int] = set()

        shared, make_actor = (pipeline, self._channels), actor_maker(pipeline, job)
        self._learner = Child("learner", run_learner, (*shared, job, os.getpid(), self._events.emitter), {})
        inference = [
            Child("inference", run_inference, (*shared, make_actor, index, os.getpid()), {})
            for index in range(central)
        ]
        lifeline, self._lifeline = map(Descriptor, os.pipe())
        arguments = (*shared, None if central else make_actor, lifeline)
        share = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(pipeline.plan.env_threads))
        # Asking whether there is a GPU must not start CUDA, which no fork could then use.
        self._nursery = Child(
            "nursery", run_nursery, arguments, share | {"PYTORCH_NVML_BASED_CUDA_CHECK": "1"}
        )
        self._children = [self._learner, self._nursery, *inference]

        self._events.start()
        self._watchdog = Watchdog(self._board, [child.process.pid for child in self._children])

    def poll(self) -> list[Event]:
        ended = [child for child in self._wait(self._children, POLL_SECONDS) if isinstance(child, Child)]
        if self._learner in ended:
            self._events.close()
        faults = self._notices() + [fault for child in ended if (fault := self._child_ended(child))]
        if not ended:
            faults += self._watch()
        self._starting_up = self._starting_up and not self._board["workers"][:, READY].all()
        if self._starting_up:
            faults = [replace(fault, remedy="") if self._too_early(fault) else fault for fault in faults]
        return [*self._events.drain(), *faults]

    def stop(self) -> list[Event]:
        self._board.ask_to_stop()
        self._lifeline.close()
        started, faults = monotonic(), []
        for child, seconds in ((self._learner, SAVE_SECONDS), (self._nursery, CLOSE_SECONDS + 1)):
            while child.process.poll() is None and monotonic() - started < seconds:
                self._wait([child], POLL_SECONDS)
                faults += self._notices()
        if self._learner.process.poll() is None:
            log.warning("The learner did not answer, so the newest checkpoint is an earlier one.")
        for child in self._children:
            child.kill()
        for pid in filter(None, self._board["workers"][:, PID].tolist()):  # left by a nursery that was killed
            kill_with_descendants(pid)
        self._events.close()
        fatal = [fault for fault in faults + self._notices() if not fault.remedy]
        return [*self._events.drain(), *fatal]

    def _wait(self, children: list[Child], seconds: float) -> list[Any]:
        watched: list[Any] = [*children, self._channels.notices]
        return wait(watched, seconds)

    @staticmethod
    def _too_early(fault: Fault) -> bool:
        return fault.breaks_pipeline or fault.remedy == WORKER_REBUILT

    def _notices(self) -> list[Fault]:
        notices = self._channels.notices.drain()
        faults = (self._worker_ended(each) if isinstance(each, WorkerEnded) else each for each in notices)
        return [fault for fault in faults if fault]

    def _child_ended(self, child: Child) -> Fault | None:
        code = child.process.wait()
        if code == REPORTED_FAILURE or (code == 0 and child is self._learner):
            return None
        cause = f"the {child.name} process {describe_ending(code)}"
        return Fault(cause, PIPELINE_REBUILT, breaks_pipeline=True)

    def _worker_ended(self, ended: WorkerEnded) -> Fault | None:
        if ended.exit_code == REPORTED_FAILURE:
            return None
        worker, plan = f"worker {ended.worker}", self._pipeline.plan
        if ended.running_env == ALL_ENVS:
            groups = [plan.groups[group] for group in plan.workers[ended.worker]]
            env = name_envs(range(groups[0].start, groups[-1].stop))
        else:
            env = f"env {ended.running_env}"
        if ended.worker in self._hung:
            self._hung.remove(ended.worker)
            limit = self._pipeline.config.step_timeout
            return Fault(f"{env} ({worker}) hung for over {limit:g} s (--step-timeout)", WORKER_REBUILT)
        where = "" if ended.running_env == NO_ENV else f" while it ran {env}"
        return Fault(f"{worker} {describe_ending(ended.exit_code)}{where}", WORKER_REBUILT)

    def _watch(self) -> list[Fault]:
        self._watchdog.tick()
        overdue = self._watchdog.seconds_in_env - self._pipeline.config.step_timeout
        for index in (overdue > 0).nonzero()[0].tolist():
            if pid := int(self._board["workers"][index, PID]):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL if index in self._hung else TRACEBACK_SIGNAL)
                self._hung.add(index)
        if self._watchdog.stalled():
            cause = f"nothing has moved for {STALL_SECONDS} s: a queue is wedged, or a process is stopped"
            return [Fault(cause, PIPELINE_REBUILT, breaks_pipeline=True)]
        return []
