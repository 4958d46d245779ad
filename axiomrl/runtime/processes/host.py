"""The process host: the processes that sample, and one for each learner."""

import logging
import os
from functools import partial

from axiomrl import linux
from axiomrl.runtime.job import TrainingJob
from axiomrl.runtime.processes.events import LearnerEvents
from axiomrl.runtime.processes.isolated import Probe
from axiomrl.runtime.processes.learner_process import run_learner
from axiomrl.runtime.processes.sampling_host import SamplingHost
from axiomrl.runtime.processes.spare import Spare
from axiomrl.runtime.processes.spawn import LEARNER_ENVIRONMENT, Child
from axiomrl.sampling.pipeline import Pipeline
from axiomrl.shared.memory import Descriptor
from axiomrl.shared.messages import Event

log = logging.getLogger(__name__)

SAVE_SECONDS = 7.5  # that a stop waits for the learner; schedulers commonly allow ten


class ProcessHost:
    """A `waiting` process becomes the first learner: a probe that holds a simulator, or a spare."""

    def __init__(
        self, pipeline: Pipeline, job: TrainingJob, starting_up: bool, waiting: Probe | Spare | None = None
    ) -> None:
        self._sampling, self._events = SamplingHost(pipeline, job, starting_up), LearnerEvents()
        arguments = (pipeline, self._sampling.channels, job, os.getpid(), self._events.emitter)
        # A file with no name, which no kill can leave behind. Each learner opens it afresh, to lock it.
        self._meeting = Descriptor(linux.anonymous_memory(0))
        meeting_file = f"/proc/{os.getpid()}/fd/{self._meeting.number}"
        start = partial(Child, environment=LEARNER_ENVIRONMENT)
        self._learner = (waiting.become if waiting else start)(
            "learner", run_learner, (*arguments, 0, meeting_file)
        )
        others = [
            start(f"rank{rank}", run_learner, (*arguments, rank, meeting_file))
            for rank in range(1, pipeline.config.learners)
        ]
        self._sampling.watch(self._learner, SAVE_SECONDS, finishes=True)
        for other in others:
            self._sampling.watch(other, patience=0)
        self._events.start()

    def poll(self) -> list[Event]:
        """What happened in the next moment."""
        faults = self._sampling.poll()
        if self._learner.process.poll() is not None:
            self._events.close()
        return [*self._events.drain(), *faults]

    def prompt_envs(self, are_the_learners: bool) -> bool:
        """Wakes the first worker. Returns False if the envs have gone with the learner."""
        if are_the_learners:
            return self._learner.process.poll() is None
        self._sampling.channels.inboxes[0].wake()
        return True

    def stop(self) -> list[Event]:
        """Has the learner save if it can, ends every process, and returns the last events."""
        fatal = self._sampling.stop()
        if self._learner.was_killed:
            log.warning("The learner did not answer, so the newest checkpoint is an earlier one.")
        self._events.close()
        return [*self._events.drain(), *fatal]
