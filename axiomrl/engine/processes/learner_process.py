"""The main loop of the learner's process."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch

from axiomrl import linux
from axiomrl.engine.batches import Batch, SlotBatches
from axiomrl.engine.job import Job
from axiomrl.engine.learner import Learner
from axiomrl.engine.pipeline import Pipeline
from axiomrl.engine.processes.channels import Channels
from axiomrl.engine.processes.child import as_child
from axiomrl.engine.processes.events import Emitter

STOP_CHECK_SECONDS = 0.1


def run_learner(pipeline: Pipeline, channels: Channels, job: Job, runner: int, emitter: Emitter) -> None:
    linux.die_with_parent(runner)
    with as_child("the learner", channels.notices):
        torch.set_num_threads(pipeline.config.learner_threads or 1)
        learner = Learner(pipeline, job, emitter.send, channels.wake, pipeline.board.stopping)
        next_batch = partial(await_batch, learner.batches, channels, pipeline.board.stopping)
        batches = _one_ahead(next_batch) if pipeline.plan.stagings > 1 else iter(next_batch, None)
        while not learner.done and (batch := next(batches, None)):
            learner.learn(batch)
        learner.finish()


def await_batch(batches: SlotBatches, channels: Channels, stopping: Callable[[], bool]) -> Batch | None:
    while not stopping():
        for full in channels.full_slots(timeout=0 if batches.ready else STOP_CHECK_SECONDS):
            batches.add(full)
        if batches.ready:
            return batches.take()
    return None


def _one_ahead(next_batch: Callable[[], Batch | None]) -> Iterator[Batch]:
    """Another thread stages the next batch while the one before is in use."""
    thread = ThreadPoolExecutor(1)
    coming = thread.submit(next_batch)
    while batch := coming.result():
        coming = thread.submit(next_batch)
        yield batch
