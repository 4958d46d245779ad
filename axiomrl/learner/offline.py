"""The host of a learner that has its own data: no workers, and so no other process."""

from collections.abc import Callable, Generator

import numpy as np
import torch

from axiomrl.learner.loop import Learner
from axiomrl.learner.trainer import Job
from axiomrl.runtime.serial import SerialHost
from axiomrl.sampling.pipeline import Pipeline
from axiomrl.sources.slots import Batch


class OfflineHost(SerialHost):
    def __init__(self, pipeline: Pipeline, job: Job, should_stop: Callable[[], bool], steps: int) -> None:
        super().__init__(pipeline, job, should_stop)
        self._nothing_new = Batch(
            {}, steps, stale_steps=0, mean_lag=0, max_lag=0, used_up=[], columns=np.zeros(0)
        )

    def _turns_of(self, learner: Learner) -> Generator[None, None, None]:
        torch.set_num_threads(self._pipeline.config.learner_threads or 1)
        while not learner.done:
            with self._learner_globals.active():
                learner.learn(self._nothing_new)
            yield
