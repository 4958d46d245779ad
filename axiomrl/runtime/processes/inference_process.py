"""The main loop of a central inference process."""

import time

from axiomrl import linux
from axiomrl.runtime.processes.channels import Channels
from axiomrl.runtime.processes.child import as_child
from axiomrl.sampling.actor import MakeActor
from axiomrl.sampling.inference import Inference
from axiomrl.sampling.pipeline import Pipeline
from axiomrl.shared.messages import Request

CROWDED = 4  # workers per CPU
LONGEST_PAUSE_SECONDS = 0.002


def run_inference(
    pipeline: Pipeline, channels: Channels, make_actor: MakeActor, index: int, runner: int
) -> None:
    """The main function of a central inference process."""
    linux.die_with_parent(runner)
    with as_child("inference", channels.notices):
        pipeline.telemetry.claim("inference", index)
        inference, requests = Inference(pipeline, make_actor, index), channels.requests[index]
        crowded = len(pipeline.plan.workers) >= CROWDED * linux.granted_cpus()
        while True:
            # By group: a dead worker's last request gives way to its successor's.
            latest = {message[0]: message for message in requests.receive()}
            started = time.perf_counter()
            inference.serve([Request(group, number, row) for group, number, row, _ in latest.values()])
            for group, _, _, generation in latest.values():
                channels.inbox_of_group[group].send(group, generation)
            if crowded and 2 * len(latest) < len(inference.groups):
                # The CPUs have workers enough to run, and a larger batch costs little more than a small one.
                time.sleep(min(time.perf_counter() - started, LONGEST_PAUSE_SECONDS))
