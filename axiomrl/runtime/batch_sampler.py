"""Samples for a caller who stands where the learner would."""

from collections.abc import Callable
from concurrent.futures import Future, wait
from threading import Thread

import numpy as np

from axiomrl.errors import RunError
from axiomrl.learner.trainer import Job
from axiomrl.runtime.processes.learner_process import await_batch
from axiomrl.runtime.processes.sampling_host import POLL_SECONDS, SamplingHost
from axiomrl.runtime.recoveries import Recoveries
from axiomrl.runtime.serial_workers import SerialWorkers
from axiomrl.sampling.pipeline import Blueprint, Pipeline
from axiomrl.shared.mailbox import Mailbox
from axiomrl.shared.messages import Fault
from axiomrl.sources.slots import Batch, SlotBatches


class BatchSampler:
    """Recovers as a run does, or raises RunError. `salt` tells its episodes from those of other samplers."""

    def __init__(
        self,
        blueprint: Blueprint,
        job: Job,
        salt: tuple[int, ...] = (0,),
        env_attributes: Mailbox | None = None,
    ) -> None:
        self._blueprint, self._job, self._salt, self._env_attributes = blueprint, job, salt, env_attributes
        self.recoveries = Recoveries(blueprint.config.max_restarts)
        self._source: _InThisProcess | _InProcesses | None = None
        self._freed: list[int] = []

    def next_batch(self, version: int, weights: np.ndarray) -> Batch:
        """Publishes the weights, and gives back the slots of the batch before."""
        while True:
            source = self._source or self._build(version)
            self.pipeline.publish(version, weights, self._freed)
            if batch := source.next_batch(self._freed):
                self._freed = [full.group for full in batch.used_up]
                return batch
            self.close()

    def close(self) -> None:
        source, self._source = self._source, None
        if source:
            source.close()

    def _build(self, version: int) -> "_InThisProcess | _InProcesses":
        self.pipeline = pipeline = Pipeline(
            self._blueprint, (*self._salt, self.recoveries.count), self._env_attributes
        )
        batches, self._freed = SlotBatches(pipeline, version), pipeline.all_slots
        if pipeline.config.serial:
            self._source = _InThisProcess(pipeline, self._job, batches, self._mend)
        else:
            self._source = _InProcesses(pipeline, self._job, batches, self._mend, not self.recoveries.count)
        return self._source

    def _mend(self, fault: Fault) -> None:
        if fatal := fault if self._blueprint.config.serial else self.recoveries.admit(fault):
            self.close()
            raise RunError(fatal.in_full)


class _InThisProcess(SerialWorkers):
    def __init__(
        self, pipeline: Pipeline, job: Job, batches: SlotBatches, mend: Callable[[Fault], None]
    ) -> None:
        super().__init__(pipeline)
        self._batches, self._starting = batches, self.start(job, batches.add, mend)

    def next_batch(self, freed: list[int]) -> Batch:
        list(self._starting)
        while not self._batches.ready:
            list(self.fill_slots())
        return self._batches.take()


class _InProcesses:
    def __init__(
        self,
        pipeline: Pipeline,
        job: Job,
        batches: SlotBatches,
        mend: Callable[[Fault], None],
        starting_up: bool,
    ) -> None:
        self._host, self._batches, self._mend = SamplingHost(pipeline, job, starting_up), batches, mend
        self._stopping = pipeline.telemetry.stopping

    def next_batch(self, freed: list[int]) -> Batch | None:
        """None if the pipeline is broken."""
        self._host.channels.wake(freed)
        coming: Future[Batch | None] = Future()
        # A thread that can be abandoned, since a killed worker may have wedged the queue.
        Thread(target=self._receive, args=(coming,), daemon=True).start()
        while True:
            wait([coming], POLL_SECONDS)
            faults = self._host.poll(0)
            for fault in faults:
                self._mend(fault)
            if any(fault.breaks_pipeline for fault in faults):
                return None
            if coming.done():
                return coming.result()

    def close(self) -> None:
        self._host.stop()

    def _receive(self, coming: "Future[Batch | None]") -> None:
        try:
            coming.set_result(await_batch(self._batches, self._host.channels, self._stopping))
        except Exception as error:
            coming.set_exception(error)
