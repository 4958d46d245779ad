"""The main loop of a learner's process."""

import time

import torch

from axiomrl import linux
from axiomrl.device import collectives
from axiomrl.device.precision import use_precision
from axiomrl.runtime.job import TrainingJob
from axiomrl.runtime.learners import build_learner
from axiomrl.runtime.processes.channels import Channels
from axiomrl.runtime.processes.child import as_child
from axiomrl.runtime.processes.events import Emitter
from axiomrl.sampling.pipeline import Pipeline
from axiomrl.shared.telemetry import READY
from axiomrl.sources.base import POLL_SECONDS, BatchSource
from axiomrl.sources.several_learners import FollowingSource, LeadingSource
from axiomrl.sources.slots import SlotSource
from axiomrl.sources.threaded import ThreadedSource

RANK_LOST_SECONDS = 8


def run_learner(
    pipeline: Pipeline,
    channels: Channels,
    job: TrainingJob,
    runner: int,
    emitter: Emitter,
    rank: int,
    meeting_file: str,
) -> None:
    """Learns until the run is done or stopped. Several learners find each other through `meeting_file`."""
    linux.die_with_parent(runner)
    config, name = pipeline.config, f"learner {rank}" if rank else "the learner"
    with as_child(name, channels.notices):
        pipeline.telemetry.claim("learner", rank)
        torch.set_num_threads(config.learner_threads or 1)
        use_precision(config.precision)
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
                time.sleep(POLL_SECONDS)


def _lead(pipeline: Pipeline, channels: Channels, job: TrainingJob, emitter: Emitter) -> None:
    """The first learner also does what is done only once: it takes slots, publishes, reports and saves."""
    telemetry = pipeline.telemetry
    learner = build_learner(pipeline, job, _source(pipeline, channels), emitter.send, telemetry.stopping)
    collectives.wait_for_all()
    if not pipeline.has_workers:  # so nothing else has to start
        telemetry["workers"][:, READY] = True
    while not learner.progress.done:
        learner.step()
    learner.progress.finish()


def _follow(pipeline: Pipeline, job: TrainingJob, rank: int) -> None:
    """Makes each update with the first learner, until it is ended."""
    collectives.wait_for_all()  # until the first has set any damaged checkpoint aside
    learner = build_learner(pipeline, job, FollowingSource(pipeline, rank=rank), id, bool, rank)
    while True:
        learner.step()


def _source(pipeline: Pipeline, channels: Channels) -> BatchSource | None:
    if not pipeline.has_workers:
        return None
    kind = LeadingSource if pipeline.config.learners > 1 else SlotSource
    source = kind(pipeline, channels.full_slots, channels.wake)
    is_ahead = pipeline.plan.stagings > 1
    return ThreadedSource(source, pipeline.telemetry.stopping, ahead=True) if is_ahead else source
