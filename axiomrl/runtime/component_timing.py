"""Times each component of a pipeline with nothing else running."""

from collections.abc import Callable
from contextlib import closing
from time import perf_counter

import torch

from axiomrl.device.precision import use_precision
from axiomrl.runtime.job import TrainingJob
from axiomrl.runtime.learners import build_learner
from axiomrl.sampling.inference import Inference
from axiomrl.sampling.pipeline import Blueprint, Pipeline
from axiomrl.sampling.torch_actor import actor_maker
from axiomrl.sampling.worker import RolloutWorker
from axiomrl.shared.counters import EpisodeSummary
from axiomrl.shared.messages import Fault, FullSlot, Request
from axiomrl.shared.slots import NOT_DUE
from axiomrl.sources.slots import SlotSource


def time_components(blueprint: Blueprint, job: TrainingJob, seconds: float) -> dict[str, float]:
    """The steps a second of one worker's envs, of one inference, and of the learner."""
    pipeline = Pipeline(blueprint)
    use_precision(pipeline.config.precision)
    source = SlotSource(pipeline)
    learner = build_learner(pipeline, job, source, id, bool)
    torch.set_num_threads(1)
    inference = Inference(pipeline, actor_maker(pipeline, job), 0)
    rates = {"workers": _time_envs(pipeline, inference, seconds)}

    for name in pipeline.source.policy_map.fields:  # the other workers' columns need a valid observation too
        pipeline.slots.arrays[name][:] = pipeline.slots.arrays[name][0, 0].copy()
    requests = [Request(group, 0, 0) for group in inference.groups]
    pipeline.slots.turns["due"][:] = 0
    agents = len(pipeline.source.policy_map.agents) or 1
    served = agents * sum(len(pipeline.plan.groups[group]) for group in inference.groups)
    rates["inference"] = served * _calls_per_second(lambda: inference.serve(requests), seconds)

    number = 0

    def learn() -> None:
        nonlocal number
        while not source.ready:
            for group in range(len(pipeline.plan.groups)):
                source.add(FullSlot(group, number, EpisodeSummary()))
            number += 1
        learner.step()

    torch.set_num_threads(pipeline.config.learner_threads or 1)
    rates["learner"] = (
        pipeline.plan.batch_columns
        // (pipeline.source.columns_per_env // agents)
        * pipeline.config.rollout
        * _calls_per_second(learn, seconds)
    )
    return rates


def _time_envs(pipeline: Pipeline, inference: Inference, seconds: float) -> float:
    def regrant(full: FullSlot) -> None:
        pipeline.slots.grant(full.group, pipeline.weights.latest)

    def refuse(fault: Fault) -> None:
        raise RuntimeError(fault.in_full)

    with closing(RolloutWorker(pipeline, 0, 0, regrant, refuse)) as worker:
        worker.start()
        waiting: list[Request] = []
        has_agents = bool(pipeline.source.policy_map.agents)
        steps, spent, deadline = 0, 0.0, perf_counter() + seconds
        while not steps or perf_counter() < deadline:
            waiting += worker.begin_slots()
            inference.serve([request := waiting.pop(0)])
            due = pipeline.slots.turns["due"][pipeline.slots.columns(request.group, request.number)]
            steps += int((due != NOT_DUE).sum()) if has_agents else len(pipeline.plan.groups[request.group])
            started = perf_counter()
            waiting += filter(None, [worker.step(request.group)])
            spent += perf_counter() - started
    return steps / spent


def _calls_per_second(call: Callable[[], None], seconds: float) -> float:
    """Leaves out the first call, which sets things up, unless it takes all the time there is."""
    ends = [perf_counter()]
    while ends[-1] - ends[0] < seconds:
        call()
        ends.append(perf_counter())
    counted = ends[1:] if len(ends) > 2 else ends
    return (len(counted) - 1) / (counted[-1] - counted[0])
