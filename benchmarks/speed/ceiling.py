"""The engine's own cost in each process, laid out as for 32 CPUs and a GPU, with no env or network to run."""

import tempfile
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import psutil
import torch

from axiomrl.algorithms import APPO
from axiomrl.config.settings import Config
from axiomrl.experiment.preparing.setup import set_up
from axiomrl.models.policy import Tensors
from axiomrl.runtime.runner import Runner
from axiomrl.sampling.plan import Plan
from axiomrl.shared.messages import News, Report
from benchmarks.common import record
from benchmarks.speed.free import SPACES, FreeActor
from benchmarks.speed.usage import seconds_by_thread

CPUS, WORKERS, INFERENCES, ENVS, ROLLOUT = 32, 28, 2, 512, 16
SECONDS, WARM_UP_REPORTS = 10, 2


class Idle(APPO):
    """Learns nothing. The weights that it publishes have their real size."""

    def update(self, batch: Tensors, progress: float, should_stop: Callable[[], bool] = bool) -> Tensors:
        return {"skipped_steps": torch.zeros(()), "kl": torch.zeros(())}


def time_engine(kind: str) -> dict[str, Any]:
    """Microseconds of CPU time per step, for each role: in all, and in its busiest thread.

    A request's time includes its share of the work at a slot's end, and the kernel's.
    """
    marks: list[tuple[int, dict[tuple[str, int], float]]] = []

    def mark(event: News) -> None:
        if isinstance(event, Report) and len(marks) < SECONDS:
            marks.append((event.metrics["steps"], seconds_by_thread(psutil.Process())))

    with tempfile.TemporaryDirectory() as run, ExitStack() as cleanup:
        config = Config(
            env="benchmarks.speed.free:FreeEnv", env_kwargs={"kind": kind}, run_dir=run, total_steps=10**12,
            num_envs=ENVS, rollout=ROLLOUT, num_workers=WORKERS, inference_workers=INFERENCES,
            critic="shared", device="cpu", learner_threads=1, algo=Idle,
        )  # fmt: skip
        setup = set_up(config, cleanup)
        plan = Plan.of(setup.blueprint.config, 1, synchronous=False, cpus=CPUS)
        blueprint = replace(setup.blueprint, plan=replace(plan, stagings=2))
        cleanup.enter_context(patch("axiomrl.runtime.processes.host.actor_maker", lambda *_: FreeActor))
        Runner(blueprint, setup.job, mark, lambda: len(marks) >= SECONDS, 0).run()
    (first_steps, first), (steps, last) = marks[WARM_UP_REPORTS], marks[-1]
    costs: dict[str, list[float]] = defaultdict(list)
    for (role, thread), seconds in last.items():
        costs[role].append(1e6 * (seconds - first.get((role, thread), 0)) / (steps - first_steps))
    steps_per_request = ENVS / len(plan.groups)
    return {
        "bytes": SPACES[kind].sample().nbytes,
        "steps_per_request": steps_per_request,
        "us_per_request": {
            role: round(steps_per_request * sum(costs[role]), 1) for role in ("workers", "inference")
        },
        "us_per_step": {role: round(sum(own), 3) for role, own in costs.items()},
        "busiest_thread": {role: round(max(own), 3) for role, own in costs.items()},
    }


def measure() -> None:
    processes = {"workers": WORKERS, "inference": INFERENCES, "learner": 1}
    record("ceiling", {"processes": processes} | {kind: time_engine(kind) for kind in SPACES})
