"""The process host: the processes that sample, and one for the learner."""

import logging
import os

from axiomrl.engine.job import Job
from axiomrl.engine.messages import Event
from axiomrl.engine.pipeline import Pipeline
from axiomrl.engine.processes.events import LearnerEvents
from axiomrl.engine.processes.learner_process import run_learner
from axiomrl.engine.processes.sampling_host import SamplingHost
from axiomrl.engine.processes.spawn import Child

log = logging.getLogger(__name__)

SAVE_SECONDS = 7.5  # that a stop waits for the learner; schedulers commonly allow ten


class ProcessHost:
    def __init__(self, pipeline: Pipeline, job: Job, starting_up: bool) -> None:
        self._sampling, self._events = SamplingHost(pipeline, job, starting_up), LearnerEvents()
        arguments = (pipeline, self._sampling.channels, job, os.getpid(), self._events.emitter)
        self._learner = Child("learner", run_learner, arguments, {})
        self._sampling.watch(self._learner, SAVE_SECONDS)
        self._events.start()

    def poll(self) -> list[Event]:
        faults = self._sampling.poll()
        if self._learner.process.poll() is not None:
            self._events.close()
        return [*self._events.drain(), *faults]

    def stop(self) -> list[Event]:
        fatal = self._sampling.stop()
        if self._learner in self._sampling.unanswered:
            log.warning("The learner did not answer, so the newest checkpoint is an earlier one.")
        self._events.close()
        return [*self._events.drain(), *fatal]
