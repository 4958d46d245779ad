"""The source of a serial run. It steps every worker in turn, in the caller's own thread."""

from collections.abc import Callable, Generator, Iterator
from time import monotonic

from axiomrl.device.threads import torch_threads
from axiomrl.sampling.global_random import PrivateGlobals
from axiomrl.sampling.inference import Inference
from axiomrl.sampling.pipeline import Pipeline, Stream
from axiomrl.sampling.torch_actor import PolicyMaker, actor_maker
from axiomrl.sampling.worker import RolloutWorker
from axiomrl.shared.messages import Fault, Request
from axiomrl.shared.stop_signals import reclaim_stop_signals
from axiomrl.sources.base import POLL_SECONDS, Batch
from axiomrl.sources.slots import SlotSource


class SerialSource(SlotSource):
    """Fills a slot of each group, and then gives every batch that they make. Faults go to `report`."""

    def __init__(self, pipeline: Pipeline, maker: PolicyMaker, report: Callable[[Fault], None]) -> None:
        super().__init__(pipeline)
        self._maker, self._report = maker, report
        self._has_faulted = False
        self._samplers: list[tuple[RolloutWorker, Inference, PrivateGlobals]] = []
        self._turns = self._take_turns()

    def next_batch(self) -> Batch | None:
        """Returns None between two steps of the envs, once POLL_SECONDS have passed or an env has failed."""
        deadline = monotonic() + POLL_SECONDS
        with torch_threads(1):
            while not next(self._turns):
                reclaim_stop_signals()
                if self._has_faulted or monotonic() > deadline:
                    return None
        return super().next_batch()

    def close(self) -> None:
        self._turns.close()
        for worker, _, _ in self._samplers:
            worker.close()

    def _take_turns(self) -> Generator[bool, None, None]:
        """Yields after each piece of work: whether a batch is to be taken now."""
        yield from self._start()
        while True:
            yield from self._fill_slots()
            while self.ready:
                yield True

    def _start(self) -> Iterator[bool]:
        pipeline = self._pipeline
        for index in range(len(pipeline.plan.workers)):
            worker = RolloutWorker(pipeline, index, 0, self.add, self._note_fault)
            own_globals = PrivateGlobals(pipeline.seed(Stream.GLOBALS, index, 0))
            inference = Inference(pipeline, actor_maker(pipeline, self._maker), index)
            self._samplers.append((worker, inference, own_globals))
            with own_globals.active():
                worker.start()
            yield False

    def _fill_slots(self) -> Iterator[bool]:
        request: Request | None
        for worker, inference, own_globals in self._samplers:
            with own_globals.active():
                for request in worker.begin_slots():
                    while request:
                        inference.serve([request])
                        request = worker.step(request[0])
                        yield False

    def _note_fault(self, fault: Fault) -> None:
        self._has_faulted = True
        self._report(fault)
