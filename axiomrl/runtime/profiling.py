"""Where a pipeline's time goes: its bottleneck, a trace of its work, and the speed of each stage alone."""

from collections.abc import Callable, Mapping
from contextlib import closing
from itertools import count
from time import perf_counter
from typing import Any

import torch

from axiomrl.config.settings import Config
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
from axiomrl.shared.telemetry import STAGES
from axiomrl.sources.slots import SlotSource

SATURATED = 0.6
ADVICE = {
    "workers": "Stepping the envs is the bottleneck. More CPUs, or a faster env, would help.",
    "inference": "Inference is the bottleneck. More envs, or more --inference-workers, would help.",
    "learner": "The learner is the bottleneck. A faster device, or fewer and larger minibatches, would help.",
    "waiting": "No stage is full: workers and inference wait for each other. More envs would help.",
}


def bottleneck(shares: Mapping[str, float], config: Config, cpus: int) -> str:
    """Tells from the stages' busy shares what holds a run back. Returns a key of ADVICE."""
    busy = dict(shares)
    if config.serial or config.simulator:  # the stages take turns
        return max(busy, key=busy.__getitem__)
    if config.inference == "local":  # one process does both, so they are full together
        larger = max(("workers", "inference"), key=busy.__getitem__)
        busy = {larger: busy["workers"] + busy["inference"], "learner": busy["learner"]}
    else:  # workers that outnumber the CPUs queue for them
        busy["workers"] *= max(1, (config.num_workers or 1) / cpus)
    fullest = max(busy, key=busy.__getitem__)
    idle = busy[fullest] < SATURATED and sum(busy.values()) < 1 and config.inference == "central"
    return "waiting" if idle else fullest


def trace_of(pipeline: Pipeline) -> dict[str, Any]:
    """The telemetry's latest spans in Chrome's JSON format, which Perfetto opens.

    Each component has a track, over the last stretch of time for which none has lost a span.
    """
    rings = {
        (stage, index): ring for stage in STAGES for index, ring in enumerate(pipeline.telemetry.spans(stage))
    }
    since = max(ring[:, 0].min() for ring in rings.values())
    processes: dict[str, int] = {}
    events: list[dict[str, Any]] = []
    for thread, ((stage, index), ring) in enumerate(rings.items(), 1):
        process, work = _described(pipeline, stage, index)
        track = {"pid": processes.setdefault(process, len(processes) + 1), "tid": thread}
        events.append({"ph": "M", "name": "process_name", "args": {"name": process}} | track)
        events.append({"ph": "M", "name": "thread_name", "args": {"name": work}} | track)
        events += [
            {"ph": "X", "name": work, "ts": start / 1e3, "dur": (end - start) / 1e3} | track
            for start, end in sorted(ring[ring[:, 1] > since].tolist())
        ]
    return {"traceEvents": events}


def _described(pipeline: Pipeline, stage: str, index: int) -> tuple[str, str]:
    """The process that holds that component, and what the component does."""
    if stage == "learner" and pipeline.config.learners > 1:
        return f"learner {index}" if index else "learner", "learn"
    if stage == "learner":
        return "learner", "stage a batch" if index else "learn"
    if stage == "workers":
        return f"worker {index}", "step envs"
    return f"{'worker' if pipeline.config.inference == 'local' else 'inference'} {index}", "act"


def time_components(blueprint: Blueprint, job: TrainingJob, seconds: float) -> dict[str, float]:
    """The steps a second of one worker's envs, of one inference, and of the learner."""
    pipeline = Pipeline(blueprint)
    use_precision(pipeline.config.precision)
    source = SlotSource(pipeline)
    learner = build_learner(pipeline, job, source)
    torch.set_num_threads(1)
    inference = Inference(pipeline, actor_maker(pipeline, job), 0)
    rates = {"workers": _time_envs(pipeline, inference, seconds)}

    for name in pipeline.source.policy_map.stacked(
        1
    ).fields:  # the other workers' columns need a valid observation too
        pipeline.slots.arrays[name][:] = pipeline.slots.arrays[name][0, 0].copy()
    requests = [(group, 0, 0) for group in inference.groups]
    pipeline.slots.turns["due"][:] = 0
    served = sum(pipeline.plan.widths[group] for group in inference.groups)
    rates["inference"] = served * _calls_per_second(lambda: inference.serve(requests), seconds)

    numbers = count()

    def learn() -> None:
        while not source.ready:
            number = next(numbers)
            for group in range(len(pipeline.plan.groups)):
                source.add(FullSlot(group, number, EpisodeSummary()))
        learner.step()

    torch.set_num_threads(pipeline.config.learner_threads or 1)
    batch_steps = pipeline.plan.batch_columns * pipeline.config.rollout
    rates["learner"] = batch_steps * _calls_per_second(learn, seconds)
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
        steps = spent = 0.0
        deadline = perf_counter() + seconds
        while not steps or perf_counter() < deadline:
            waiting += worker.begin_slots()
            inference.serve([request := waiting.pop(0)])
            group, number, _ = request
            due = pipeline.slots.turns["due"][pipeline.slots.columns(group, number)]
            steps += int((due != NOT_DUE).sum()) if has_agents else len(pipeline.plan.groups[group])
            started = perf_counter()
            waiting += filter(None, [worker.step(group)])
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
