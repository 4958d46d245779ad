"""The main loop of a learner's process."""

import os
import time
from contextlib import suppress
from typing import Any

import torch

from axiomrl import linux
from axiomrl.device import collectives
from axiomrl.device.precision import use_precision
from axiomrl.runtime.job import TrainingJob
from axiomrl.runtime.learners import build_learner
from axiomrl.runtime.processes.channels import Channels
from axiomrl.runtime.processes.child import as_child
from axiomrl.sampling.pipeline import Pipeline
from axiomrl.shared.messages import FaultError
from axiomrl.shared.stop_signals import (
    keeping_stop_handlers,
    leaving_stops_to_the_runner,
    reclaim_stop_signals,
)
from axiomrl.shared.telemetry import READY
from axiomrl.simulator.calls import adopt_torch_state
from axiomrl.sources.base import POLL_SECONDS, BatchSource
from axiomrl.sources.slots import FollowingSource, LeadingSource, SlotSource, ThreadedSource

RANK_LOST_SECONDS = 8


def run_learner(
    pipeline: Pipeline,
    channels: Channels,
    job: TrainingJob,
    rank: int,
    meeting_file: str,
    simulator: Any = None,
) -> None:
    """Learns until the run is done or stopped. Several learners find each other through `meeting_file`.

    `simulator` is the one that this process has built already, if any.
    """
    config = pipeline.config
    name = f"learner {rank}" if rank else "the learner"
    # The handlers are set afresh, since the env's import or a simulator's start may have replaced them.
    with as_child(name, channels.notices), leaving_stops_to_the_runner(), keeping_stop_handlers():
        if config.simulator:  # as a worker, it leads a group: what the simulator starts then ends with it
            os.setpgid(0, 0)
            pipeline.telemetry.claim("workers", rank)
        if simulator is not None:
            linux.name_process("learner")
            adopt_torch_state()
        pipeline.telemetry.claim("learner", rank)
        torch.set_num_threads(config.learner_threads or 1)
        use_precision(config.precision)
        try:
            if config.learners > 1:
                collectives.join(meeting_file, rank, config.learners, config.device != "cpu")
            if rank:
                _follow(pipeline, job, rank)
            else:
                _lead(pipeline, channels, job, simulator)
        except collectives.RankLostError:
            # If a rank has died, the runner now ends this pipeline. If not, the error is of another kind.
            deadline = time.monotonic() + RANK_LOST_SECONDS
            while not pipeline.telemetry.stopping():
                if time.monotonic() > deadline:
                    raise
                time.sleep(POLL_SECONDS)


def _lead(pipeline: Pipeline, channels: Channels, job: TrainingJob, simulator: Any) -> None:
    """The first learner also does what is done only once: it takes slots, publishes, reports and saves."""
    telemetry = pipeline.telemetry
    source = _source(pipeline, channels)
    learner = build_learner(
        pipeline, job, source, channels.notices.put_nowait, telemetry.stopping, 0, simulator
    )
    reclaim_stop_signals()  # the user's network or loss may lie in a file that imports the env
    collectives.wait_for_all()
    if pipeline.config.is_offline:  # so nothing else has to start
        telemetry["workers"][:, READY] = True
    try:
        while not learner.progress.done:
            learner.step()
    except FaultError:
        with suppress(Exception):  # the weights never saw what went wrong, but the device may be lost
            learner.progress.save()
        raise
    learner.progress.finish()
    learner.close()


def _follow(pipeline: Pipeline, job: TrainingJob, rank: int) -> None:
    """Makes each update with the first learner, until it is ended."""
    collectives.wait_for_all()  # until the first has set any damaged checkpoint aside
    source = FollowingSource(pipeline, rank=rank) if pipeline.has_workers else None
    learner = build_learner(pipeline, job, source, rank=rank)
    reclaim_stop_signals()
    while True:
        learner.step()


def _source(pipeline: Pipeline, channels: Channels) -> BatchSource | None:
    if not pipeline.has_workers:
        return None
    kind = LeadingSource if pipeline.config.learners > 1 else SlotSource
    source = kind(pipeline, channels.full_slots, channels.wake)
    is_ahead = pipeline.plan.stagings > 1
    return ThreadedSource(source, pipeline.telemetry.stopping, ahead=True) if is_ahead else source
