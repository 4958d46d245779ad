"""Samples for a caller who stands where the learner would."""

from collections.abc import Callable, Generator
from concurrent.futures import Future, wait
from contextlib import closing
from threading import Thread

from axiomrl.engine.batches import Batch, SlotBatches
from axiomrl.engine.in_turn import SamplersInTurn
from axiomrl.engine.job import Job
from axiomrl.engine.messages import Fault
from axiomrl.engine.pipeline import Blueprint, Pipeline
from axiomrl.engine.processes.learner_process import await_batch
from axiomrl.engine.processes.sampling_host import POLL_SECONDS, SamplingHost
from axiomrl.engine.recoveries import Recoveries
from axiomrl.errors import RunError
from axiomrl.models.flat import FlatWeights


def sampled_batches(blueprint: Blueprint, job: Job, weights: FlatWeights) -> Generator[Batch, None, None]:
    """Publishes `weights` as they stand before each batch. Recovers as a run does, or raises RunError."""
    recoveries, version = Recoveries(blueprint.config.max_restarts), 0

    def mend(fault: Fault) -> None:
        if fatal := fault if blueprint.config.serial else recoveries.admit(fault):
            raise RunError(fatal.in_full)

    while True:
        pipeline = Pipeline(blueprint, salt=(0, recoveries.count))
        batches, freed = SlotBatches(pipeline, version), pipeline.all_slots
        source = (
            _InThisProcess(pipeline, job, batches, mend)
            if blueprint.config.serial
            else _InProcesses(pipeline, job, batches, mend, starting_up=not recoveries.count)
        )
        with closing(source):
            while True:
                pipeline.publish(version, weights.get().cpu().numpy(), freed)
                if (batch := source.next_batch(freed)) is None:
                    break
                yield batch
                version, freed = version + 1, [full.group for full in batch.used_up]


class _InThisProcess(SamplersInTurn):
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
        self._stopping = pipeline.board.stopping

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
