"""The main loop of a rollout worker's process, with central or with local inference."""

import gc
import signal
from contextlib import closing, suppress

from axiomrl.runtime.processes.channels import WAKE, Channels
from axiomrl.runtime.processes.child import as_child
from axiomrl.runtime.processes.handlers import handling, leaving_stops_to_the_runner
from axiomrl.sampling.actor import MakeActor
from axiomrl.sampling.global_random import seed_globals
from axiomrl.sampling.inference import Inference
from axiomrl.sampling.pipeline import Pipeline, Stream
from axiomrl.sampling.worker import RolloutWorker
from axiomrl.shared.messages import Request
from axiomrl.shared.telemetry import READY

CLOSE_SIGNAL = signal.SIGUSR2  # close the envs and end, even from inside a step
WORKER_REBUILT = "The worker was rebuilt."


class _Close(BaseException):
    pass


def run_worker(
    pipeline: Pipeline, channels: Channels, make_actor: MakeActor | None, index: int, generation: int
) -> None:
    """The main function of a worker. With `make_actor`, it does its own inference."""
    with (
        as_child(f"worker {index}", channels.notices, WORKER_REBUILT),
        suppress(_Close),
        leaving_stops_to_the_runner(),
        handling([CLOSE_SIGNAL], _close),
    ):
        pipeline.source.maker.load()  # unless the fork server has
        if make_actor:
            pipeline.telemetry.claim("inference", index)
        inference = Inference(pipeline, make_actor, index, generation) if make_actor else None
        seed_globals(pipeline.seed(Stream.GLOBALS, index, generation))
        worker = RolloutWorker(pipeline, index, generation, channels.submit, channels.notices.put_nowait)
        with closing(worker):
            worker.start()
            gc.freeze()  # or every full collection would walk through every env
            pipeline.telemetry["workers"][index, READY] = True
            if inference is None:
                _sample_with_central_inference(worker, channels, generation)
            else:
                _sample_with_local_inference(worker, channels, inference)


def _sample_with_central_inference(worker: RolloutWorker, channels: Channels, generation: int) -> None:
    inbox, look_for_slots = channels.inboxes[worker.index], True
    requests = channels.requests[worker.index % len(channels.requests)]
    while True:
        for first in worker.begin_slots() if look_for_slots else ():
            requests.send(*first, generation)
        look_for_slots = False
        for group, addressed_to in inbox.receive():
            if group != WAKE and addressed_to == generation and (request := worker.step(group)):
                requests.send(*request, generation)
            else:
                look_for_slots = True


def _sample_with_local_inference(worker: RolloutWorker, channels: Channels, inference: Inference) -> None:
    request: Request | None
    while True:
        firsts = worker.begin_slots()
        for request in firsts:
            while request:
                inference.serve([request])
                request = worker.step(request.group)
        if not firsts:
            channels.inboxes[worker.index].receive()


def _close(*_: object) -> None:
    raise _Close
