"""Every worker with an inference of its own, called in turn by one thread."""

from collections.abc import Callable, Iterator

from axiomrl.learner.trainer import Job
from axiomrl.sampling.global_random import PrivateGlobals
from axiomrl.sampling.inference import Inference
from axiomrl.sampling.pipeline import Pipeline, Stream
from axiomrl.sampling.torch_actor import actor_maker
from axiomrl.sampling.worker import RolloutWorker
from axiomrl.shared.messages import Fault, FullSlot, Request


class SerialWorkers:
    """Its generators pause after each piece of work."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._samplers: list[tuple[RolloutWorker, Inference, PrivateGlobals]] = []

    def start(
        self, job: Job, submit: Callable[[FullSlot], None], report: Callable[[Fault], None]
    ) -> Iterator[None]:
        pipeline = self._pipeline
        for index in range(len(pipeline.plan.workers)):
            worker = RolloutWorker(pipeline, index, 0, submit, report)
            own_globals = PrivateGlobals(pipeline.seed(Stream.GLOBALS, index, 0))
            self._samplers.append(
                (worker, Inference(pipeline, actor_maker(pipeline, job), index), own_globals)
            )
            with own_globals.active():
                worker.start()
            yield

    def fill_slots(self) -> Iterator[None]:
        """One of each group that has been granted any."""
        request: Request | None
        for worker, inference, own_globals in self._samplers:
            with own_globals.active():
                for request in worker.begin_slots():
                    while request:
                        inference.serve([request])
                        request = worker.step(request.group)
                        yield

    def close(self) -> None:
        for worker, _, _ in self._samplers:
            worker.close()
