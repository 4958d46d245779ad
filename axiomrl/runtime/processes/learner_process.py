"""The main loop of a learner's process."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch

from axiomrl import linux
from axiomrl.device import collectives
from axiomrl.learner.loop import Learner
from axiomrl.learner.trainer import Job
from axiomrl.runtime.processes.channels import Channels
from axiomrl.runtime.processes.child import as_child
from axiomrl.runtime.processes.events import Emitter
from axiomrl.sampling.pipeline import Pipeline, Stream
from axiomrl.sources.slots import Batch, SlotBatches

STOP_CHECK_SECONDS, RANK_LOST_SECONDS = 0.1, 8


def run_learner(
    pipeline: Pipeline,
    channels: Channels,
    job: Job,
    runner: int,
    emitter: Emitter,
    rank: int,
    meeting_file: str,
) -> None:
    linux.die_with_parent(runner)
    config, name = pipeline.config, f"learner {rank}" if rank else "the learner"
    with as_child(name, channels.notices):
        torch.set_num_threads(config.learner_threads or 1)
        try:
            if config.learners > 1:
                collectives.join(meeting_file, rank, config.learners, config.device != "cpu")
            if rank:
                _follow(pipeline, job, rank)
            else:
                _lead(pipeline, channels, job, emitter)
        except collectives.RankLostError:
            # If a rank has died, the runner now ends this pipeline. If not, the error is of another kind.
            deadline = time.monotonic() + RANK_LOST_SECONDS
            while not pipeline.telemetry.stopping():
                if time.monotonic() > deadline:
                    raise
                time.sleep(STOP_CHECK_SECONDS)


def _lead(pipeline: Pipeline, channels: Channels, job: Job, emitter: Emitter) -> None:
    """The first learner also does what is done only once: it takes slots, publishes, reports and saves."""
    learner = Learner(pipeline, job, emitter.send, channels.wake, pipeline.telemetry.stopping)
    next_batch = partial(await_batch, learner.batches, channels, pipeline.telemetry.stopping)
    batches = _one_ahead(next_batch) if pipeline.plan.stagings > 1 else iter(next_batch, None)
    while not learner.done and (batch := next(batches, None)):
        if pipeline.config.learners > 1:
            collectives.from_first_rank(
                torch.tensor([learner.counters.version, learner.counters.steps, *batch.columns.tolist()])
            )
        learner.learn(batch)
    learner.finish()


def _follow(pipeline: Pipeline, job: Job, rank: int) -> None:
    """Makes each update with the first learner, from its own share of the same slots."""
    batches = SlotBatches(pipeline, 0, rank)
    order = torch.zeros(2 + pipeline.plan.batch_columns, dtype=torch.int64)
    trainer = None
    while True:
        version, steps, *columns = collectives.from_first_rank(order).tolist()
        if trainer is None:  # only now, when the first has set any damaged checkpoint aside
            trainer = job.restore(pipeline)
            torch.manual_seed(pipeline.seed(Stream.LEARNER, rank))
        measured = trainer.update(
            batches.stage(np.array(columns), version), steps / pipeline.config.total_steps, bool
        )
        trainer.review({name: value.item() for name, value in measured.items()})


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
