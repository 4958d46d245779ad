"""The main loops of the two processes that hold the policy: central inference and the learner."""

import time

import torch

from axiomrl import linux
from axiomrl.engine.inference import Inference
from axiomrl.engine.job import Job
from axiomrl.engine.learner import Learner
from axiomrl.engine.messages import Request
from axiomrl.engine.pipeline import Pipeline
from axiomrl.engine.processes.channels import Channels
from axiomrl.engine.processes.child import as_child
from axiomrl.engine.processes.events import Emitter

STOP_CHECK_SECONDS = 0.1
CROWDED = 4  # workers per CPU
LONGEST_PAUSE_SECONDS = 0.002


def run_inference(pipeline: Pipeline, channels: Channels, job: Job, runner: int) -> None:
    linux.die_with_parent(runner)
    with as_child("inference", channels.notices):
        torch.set_num_threads(1)
        inference = Inference(pipeline, job.make_policy(), 0, range(len(pipeline.plan.groups)))
        crowded = len(pipeline.plan.workers) >= CROWDED * linux.granted_cpus()
        while True:
            # By group: a dead worker's last request gives way to its successor's.
            latest = {message[0]: message for message in channels.requests.receive()}
            started = time.perf_counter()
            inference.serve([Request(group, number, row) for group, number, row, _ in latest.values()])
            for group, _, _, generation in latest.values():
                channels.inbox_of_group[group].send(group, generation)
            if crowded and 2 * len(latest) < len(pipeline.plan.groups):
                # The CPUs have workers enough to run, and a larger batch costs little more than a small one.
                time.sleep(min(time.perf_counter() - started, LONGEST_PAUSE_SECONDS))


def run_learner(pipeline: Pipeline, channels: Channels, job: Job, runner: int, emitter: Emitter) -> None:
    linux.die_with_parent(runner)
    with as_child("the learner", channels.notices):
        torch.set_num_threads(pipeline.config.learner_threads or 1)
        learner = Learner(pipeline, job, emitter.send, channels.wake, pipeline.board.stopping)
        while not learner.done:
            for full in channels.full_slots(timeout=0 if learner.batches.ready else STOP_CHECK_SECONDS):
                learner.batches.add(full)
            if learner.batches.ready:
                learner.learn()
        learner.finish()


class LocalInference:
    """Makes a worker's own inference. Unpickling it loads torch, once, in the parent of all workers."""

    def __init__(self, job: Job) -> None:
        self._job = job

    def __call__(self, pipeline: Pipeline, worker: int, generation: int) -> Inference:
        torch.set_num_threads(1)
        return Inference(pipeline, self._job.make_policy(), worker, pipeline.plan.workers[worker], generation)
