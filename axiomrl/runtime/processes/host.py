"""The process host: starts one pipeline's processes, watches them and ends them."""

import logging
import os
import threading
from dataclasses import replace
from functools import partial
from time import monotonic

import numpy as np

from axiomrl import linux
from axiomrl.envs.adapters.batch import ALL_ENVS, NO_ENV
from axiomrl.runtime.job import TrainingJob
from axiomrl.runtime.processes.channels import Channels
from axiomrl.runtime.processes.child import (
    EXIT_POLL_SECONDS,
    LEARNER_ENVIRONMENT,
    REPORTED_FAILURE,
    Child,
    describe_ending,
    kill_with_descendants,
)
from axiomrl.runtime.processes.learner import run_learner
from axiomrl.runtime.processes.sampling import CLOSE_SECONDS, WorkerEnded, run_fork_server, run_inference
from axiomrl.runtime.processes.standby import Standby
from axiomrl.runtime.processes.watchdog import Watchdog
from axiomrl.sampling.pipeline import Pipeline
from axiomrl.sampling.torch_actor import actor_maker
from axiomrl.sampling.worker import name_envs
from axiomrl.shared.memory import Descriptor
from axiomrl.shared.messages import PIPELINE_REBUILT, WORKER_REBUILT, Event, Fault
from axiomrl.shared.telemetry import PID, READY, RUNNING_ENV

log = logging.getLogger(__name__)

SAVE_SECONDS = 7.5  # that a stop waits for the learner; schedulers commonly allow ten


class ProcessHost:
    """Starts the processes that sample. It mends no fault while `starting_up`, until all envs are built."""

    def __init__(self, pipeline: Pipeline, job: TrainingJob, starting_up: bool) -> None:
        self._pipeline, self._job, self._starting_up = pipeline, job, starting_up
        self._telemetry = pipeline.telemetry
        is_central = pipeline.config.inference == "central" and not pipeline.gateway
        self.channels = Channels(pipeline.plan, pipeline.plan.inferences if is_central else 0)
        self._watchdog = Watchdog(pipeline)
        self._stopped = threading.Event()
        self._learner: Child | None = None
        self._children: dict[Child, float] = {}  # with the seconds that a stop gives each to end by itself
        lifeline, self._lifeline = map(Descriptor, os.pipe())
        if pipeline.gateway:
            main, environment = pipeline.gateway
            gateway = Child("gateway", partial(main, pipeline, self.channels, lifeline), environment)
            self._children[gateway] = CLOSE_SECONDS + 3
        elif pipeline.has_workers:
            self._start_samplers(lifeline)

    def start_learners(self, standby: Standby | None) -> None:
        """A `standby` becomes the first learner: a probe that holds a simulator, or a spare."""
        # A file with no name, which no kill can leave behind. Each learner opens it afresh, to lock it.
        self._meeting = Descriptor(linux.anonymous_memory(0))
        meeting_file = f"/proc/{os.getpid()}/fd/{self._meeting.number}"
        first, *others = (
            partial(run_learner, self._pipeline, self.channels, self._job, rank, meeting_file)
            for rank in range(self._pipeline.config.learners)
        )
        start = partial(Child, environment=LEARNER_ENVIRONMENT)
        self._learner = standby.become("learner", first) if standby else start("learner", first)
        self._children[self._learner] = SAVE_SECONDS
        self._children |= {start(f"rank{rank}", call): 0 for rank, call in enumerate(others, 1)}
        threading.Thread(target=self._keep_collecting, name="notices", daemon=True).start()

    def poll(self, seconds: float) -> list[Event]:
        """Waits up to that long, and returns what was reported and the faults that were found."""
        self.channels.notices.wait(seconds)
        ended = {child: code for child in self._children if (code := child.exit_code) is not None}
        events = self._notices()
        causes = [self._describe_child(child, code) for child, code in ended.items()]
        causes = causes or [self._watchdog.check([child.pid for child in self._children])]
        events += [Fault(cause, PIPELINE_REBUILT) for cause in causes if cause]
        self._starting_up = self._starting_up and not self._telemetry["workers"][:, READY].all()
        if not self._starting_up:
            return events
        return [
            replace(event, remedy="") if isinstance(event, Fault) and event.ends_a_process else event
            for event in events
        ]

    def prompt_envs(self) -> bool:
        """Wakes the first worker. Returns False if the envs have gone with the learner."""
        if self._learner and self._pipeline.config.simulator:
            return self._learner.exit_code is None
        self.channels.inboxes[0].wake()
        return True

    def stop(self) -> list[Event]:
        """Has the learner save, and ends every process. Returns the last news, and any fatal faults."""
        self._telemetry.ask_to_stop()
        self._stopped.set()
        self._lifeline.close()
        started = monotonic()
        events: list[Event] = []
        for child, seconds in self._children.items():
            while child.exit_code is None and monotonic() - started < seconds:
                self.channels.notices.wait(EXIT_POLL_SECONDS)
                events += self._notices()
        was_learner_deaf = self._learner and self._learner.exit_code is None
        for child in self._children:
            child.close()
        for pid in filter(None, self._telemetry["workers"][:, PID].tolist()):  # if their parent died
            kill_with_descendants(pid)
        if was_learner_deaf:
            log.warning("The learner did not answer, so the newest checkpoint is an earlier one.")
        return [
            event for event in events + self._notices() if not (isinstance(event, Fault) and event.remedy)
        ]

    def _start_samplers(self, lifeline: Descriptor) -> None:
        pipeline, channels = self._pipeline, self.channels
        make_actor = actor_maker(pipeline, self._job)
        for index in range(len(channels.requests)):
            self._children[
                Child("inference", partial(run_inference, pipeline, channels, make_actor, index))
            ] = 0
        environment = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(pipeline.plan.env_threads))
        # Asking whether there is a GPU must not start CUDA, which no fork could then use.
        environment["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
        main = partial(
            run_fork_server, pipeline, channels, None if channels.requests else make_actor, lifeline
        )
        self._children[Child("forks", main, environment)] = CLOSE_SECONDS + 1

    def _keep_collecting(self) -> None:
        """So that the learner never waits for the runner, which may be in a slow callback."""
        while not self._stopped.wait(EXIT_POLL_SECONDS):
            self.channels.notices.collect()

    def _notices(self) -> list[Event]:
        events = []
        for notice in self.channels.notices.drain():
            if not isinstance(notice, WorkerEnded):
                events.append(notice)
            elif self._is_news(notice.exit_code):
                events.append(Fault(self._describe_worker(notice), WORKER_REBUILT))
        return events

    def _is_news(self, exit_code: int) -> bool:
        """Whether a process has ended unasked, and without saying why."""
        return exit_code != REPORTED_FAILURE and not (exit_code == 0 and self._telemetry.stopping())

    def _describe_child(self, child: Child, exit_code: int) -> str | None:
        if not self._is_news(exit_code) or (exit_code == 0 and child is self._learner):
            return None
        cause = f"the {child.name} process {describe_ending(exit_code)}"
        rows = self._telemetry["workers"]
        for index in np.flatnonzero((rows[:, PID] == child.pid) & (rows[:, RUNNING_ENV] != NO_ENV)).tolist():
            return f"the simulator {self._watchdog.hung.get(index, f'crashed: {cause}')}"
        return cause

    def _describe_worker(self, ended: WorkerEnded) -> str:
        env = f"env {ended.running_env}"
        if ended.running_env == ALL_ENVS:
            plan = self._pipeline.plan
            groups = [plan.groups[group] for group in plan.workers[ended.worker]]
            env = name_envs(range(groups[0].start, groups[-1].stop))
        if hung := self._watchdog.hung.pop(ended.worker, None):
            return f"{env} (worker {ended.worker}) {hung}"
        where = "" if ended.running_env == NO_ENV else f" while it ran {env}"
        return f"worker {ended.worker} {describe_ending(ended.exit_code)}{where}"
