"""Starts the processes that sample for one pipeline, watches them and ends them."""

import os
import signal
from contextlib import suppress
from dataclasses import replace
from time import monotonic, sleep

import numpy as np

from axiomrl.envs.adapters.batch import ALL_ENVS, NO_ENV, STARTING, WAITING
from axiomrl.runtime.processes.channels import Channels
from axiomrl.runtime.processes.child import REPORTED_FAILURE, TRACEBACK_SIGNAL, describe_ending
from axiomrl.runtime.processes.fork_server import CLOSE_SECONDS, WorkerEnded, run_fork_server
from axiomrl.runtime.processes.inference_process import run_inference
from axiomrl.runtime.processes.spawn import EXIT_POLL_SECONDS, Child, kill_with_descendants
from axiomrl.runtime.processes.watchdog import STALL_SECONDS, Watchdog
from axiomrl.runtime.processes.worker_process import WORKER_REBUILT
from axiomrl.sampling.pipeline import Pipeline
from axiomrl.sampling.torch_actor import PolicyMaker, actor_maker
from axiomrl.sampling.worker import name_envs
from axiomrl.shared.memory import Descriptor
from axiomrl.shared.messages import PIPELINE_REBUILT, Fault
from axiomrl.shared.telemetry import PID, READY, RUNNING_ENV

POLL_SECONDS = 0.1
USUAL_UPDATE_TIMEOUT = 900  # with no gradient step; a first one may wait minutes for a compiler


class SamplingHost:
    """While `starting_up`, which lasts until every worker has built its envs, no fault is mended."""

    def __init__(self, pipeline: Pipeline, maker: PolicyMaker, starting_up: bool) -> None:
        self._pipeline, self._telemetry, self._starting_up = pipeline, pipeline.telemetry, starting_up
        central = pipeline.plan.inferences if pipeline.config.inference == "central" else 0
        self.channels = Channels(pipeline.plan, 0 if pipeline.gateway else central)
        self._hung: set[int] = set()
        self._finishing: set[Child] = set()
        lifeline, self._lifeline = map(Descriptor, os.pipe())
        # With the seconds that a stop waits for each to end by itself.
        if pipeline.gateway:
            main, environment = pipeline.gateway
            gateway = Child("gateway", main, (pipeline, self.channels, lifeline), environment)
            self._children = {gateway: CLOSE_SECONDS + 3.0}
        else:
            self._children = self._start_samplers(maker, central, lifeline) if pipeline.has_workers else {}
        self._watchdog = Watchdog(self._telemetry, [child.process.pid for child in self._children])

    def _start_samplers(self, maker: PolicyMaker, central: int, lifeline: Descriptor) -> dict[Child, float]:
        shared, make_actor = (self._pipeline, self.channels), actor_maker(self._pipeline, maker)
        inference = [
            Child("inference", run_inference, (*shared, make_actor, index, os.getpid()), {})
            for index in range(central)
        ]
        arguments = (*shared, None if central else make_actor, lifeline)
        share = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(self._pipeline.plan.env_threads))
        # Asking whether there is a GPU must not start CUDA, which no fork could then use.
        fork_server = Child(
            "forks", run_fork_server, arguments, share | {"PYTORCH_NVML_BASED_CUDA_CHECK": "1"}
        )
        return {fork_server: CLOSE_SECONDS + 1.0} | dict.fromkeys(inference, 0.0)

    def watch(self, child: Child, patience: float, finishes: bool = False) -> None:
        """Adds a child that was started elsewhere. If it `finishes`, its exit with code 0 is no fault."""
        self._children[child] = patience
        self._watchdog.children.append(child.process.pid)
        self._finishing |= {child} if finishes else set()

    def poll(self, seconds: float = POLL_SECONDS) -> list[Fault]:
        """Waits up to that long, and returns the faults that were reported or found."""
        self.channels.notices.wait(seconds)
        ended = [child for child in self._children if child.has_ended]
        faults = self._notices() + [fault for child in ended if (fault := self._child_ended(child))]
        if not ended:
            faults += self._watch()
        self._starting_up = self._starting_up and not self._telemetry["workers"][:, READY].all()
        if self._starting_up:
            return [replace(fault, remedy="") if self._too_early(fault) else fault for fault in faults]
        return faults

    def stop(self) -> list[Fault]:
        """Returns the faults that no run could go on after."""
        self._telemetry.ask_to_stop()
        self._lifeline.close()
        started, faults = monotonic(), []
        for child, seconds in self._children.items():
            while not child.has_ended and monotonic() - started < seconds:
                self.channels.notices.wait(EXIT_POLL_SECONDS)
                faults += self._notices()
        for child in self._children:
            child.kill()
        for pid in filter(None, self._telemetry["workers"][:, PID].tolist()):  # if their parent died
            kill_with_descendants(pid)
        return [fault for fault in faults + self._notices() if not fault.remedy]

    @staticmethod
    def _too_early(fault: Fault) -> bool:
        return fault.breaks_pipeline or fault.remedy == WORKER_REBUILT

    def _notices(self) -> list[Fault]:
        notices = self.channels.notices.drain()
        faults = (self._worker_ended(each) if isinstance(each, WorkerEnded) else each for each in notices)
        return [fault for fault in faults if fault]

    def _child_ended(self, child: Child) -> Fault | None:
        code = child.process.wait()
        if code == REPORTED_FAILURE or (
            code == 0 and (child in self._finishing or self._telemetry.stopping())
        ):
            return None
        cause, rows = f"the {child.name} process {describe_ending(code)}", self._telemetry["workers"]
        in_simulator = (rows[:, PID] == child.process.pid) & (rows[:, RUNNING_ENV] != NO_ENV)
        for index in np.flatnonzero(in_simulator).tolist():
            flag, limit = self._time_limit(index)
            hung = f"the simulator hung for over {limit:g} s ({flag})"
            cause = hung if index in self._hung else f"the simulator crashed: {cause}"
        return Fault(cause, PIPELINE_REBUILT, breaks_pipeline=True)

    def _worker_ended(self, ended: WorkerEnded) -> Fault | None:
        if ended.exit_code == REPORTED_FAILURE or (ended.exit_code == 0 and self._telemetry.stopping()):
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

    def _time_limit(self, worker: int) -> tuple[str, float]:
        """The setting that limits what this worker is doing in its env, and its seconds."""
        config = self._pipeline.config
        limits = {STARTING: ("--start-timeout", config.start_timeout), WAITING: ("--outage-timeout", np.inf)}
        running = int(self._telemetry["workers"][worker, RUNNING_ENV])
        return limits.get(running, ("--step-timeout", config.step_timeout))

    def _watch(self) -> list[Fault]:
        self._watchdog.tick()
        seconds = self._watchdog.seconds_in_env
        for index in seconds.nonzero()[0].tolist():
            if seconds[index] > self._time_limit(index)[1] and (
                pid := int(self._telemetry["workers"][index, PID])
            ):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL if index in self._hung else TRACEBACK_SIGNAL)
                self._hung.add(index)
        if hung := self._hung_call():
            return [hung]
        # Connecting has its own limit.
        connecting = self._pipeline.gateway and not self._telemetry["workers"][0, READY]
        if self._watchdog.stalled() and not connecting:
            cause = f"nothing has moved for {STALL_SECONDS} s: a queue is wedged, or a process is stopped"
            return [Fault(cause, PIPELINE_REBUILT, breaks_pipeline=True)]
        return []

    def _hung_call(self) -> Fault | None:
        """An update or an inference call that has not returned. Its process prints where it is, and ends."""
        limit = self._pipeline.config.update_timeout
        for stage, what in {"learner": "an update", "inference": "an inference call"}.items():
            calls = self._watchdog.calls[stage]
            overdue = calls.seconds > limit if limit else calls.seconds_since_beat > USUAL_UPDATE_TIMEOUT
            if overdue.any():
                for pid in filter(None, self._telemetry[stage][overdue, PID].tolist()):
                    with suppress(ProcessLookupError):
                        os.kill(pid, TRACEBACK_SIGNAL)
                sleep(POLL_SECONDS)  # for the traceback
                cause = f"{what} hung for over {limit or USUAL_UPDATE_TIMEOUT:g} s (--update-timeout)"
                return Fault(cause, PIPELINE_REBUILT, breaks_pipeline=True)
        return None
