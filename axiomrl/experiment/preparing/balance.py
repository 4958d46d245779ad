"""Shares the CPUs between the workers and the learner, by timing both for a moment on blank rows."""

import logging
import math
from collections.abc import Callable, Mapping
from copy import deepcopy
from functools import partial
from time import perf_counter
from timeit import repeat
from typing import Any, ClassVar, NamedTuple

import torch
from threadpoolctl import threadpool_limits

from axiomrl import linux
from axiomrl.algorithms.addons.addon import Addon
from axiomrl.algorithms.appo import APPO
from axiomrl.algorithms.parts.base import Algorithm
from axiomrl.config.settings import Config
from axiomrl.envs.making.source import EnvSource
from axiomrl.experiment.preparing.placement import FEW_CPUS, useful_threads
from axiomrl.models.policy import ActorCriticPolicy, Policy
from axiomrl.runtime.job import apart
from axiomrl.sampling.acting_program import acting_program
from axiomrl.sampling.compiled_actor import CompiledActor

log = logging.getLogger(__name__)

HEADROOM = 2  # a worker too many costs little, and a compiled update is faster than the timed one
SECONDS = 0.4  # for acting, and again for learning
REPEATS = 3
GROWTH = 8  # of the rows, from one timing to the next
Call = Callable[[], object]


class Costs(NamedTuple):
    """The CPU seconds of one env step."""

    env: float
    acting: float
    learning: float


class _StandIn(APPO):
    """It has no add-ons, since those need a dataset, the env's infos or the user's code."""

    addon_types: ClassVar[Mapping[str, Callable[[Any], Addon]]] = {}


def time_costs(config: Config, source: EnvSource, policy: Policy, is_compiled: bool) -> Costs:
    """Times a resolved config on one CPU thread. APPO stands in for any on-policy algorithm."""
    assert source.pace and config.num_workers and config.batch_size and isinstance(policy, ActorCriticPolicy)
    policy = deepcopy(policy)
    columns = source.columns_per_env
    acted_rows = columns * config.num_envs // config.num_workers
    learned_rows = columns * config.batch_size // config.minibatches
    if config.precision == "bf16":
        policy.use_bf16()
    with apart(config.seed), threadpool_limits(1, "blas"), torch.inference_mode(False):
        program = acting_program(policy, acted_rows, acted_rows) if is_compiled else None
        acting = _seconds_a_row(partial(_acting, policy, program and CompiledActor(program)), acted_rows)
        one_pass = _seconds_a_row(partial(_learning, config, policy), learned_rows)
    return Costs(source.pace.computing, columns * acting, columns * config.epochs * one_pass)


def _seconds_a_row(prepare: Callable[[int], Call], wanted: int) -> float:
    """Times a call on as many of the wanted rows as there is time for."""
    deadline = perf_counter() + SECONDS
    rows = min(wanted, GROWTH)
    while True:
        seconds = min(repeat(prepare(rows), number=1, repeat=REPEATS))
        affordable = min(wanted, GROWTH * rows, int(rows * (deadline - perf_counter()) / REPEATS / seconds))
        if affordable <= rows:
            return seconds / rows
        rows = affordable


def _acting(policy: ActorCriticPolicy, actor: CompiledActor | None, count: int) -> Call:
    if actor:
        return partial(actor.act, count, actor.rng(0))
    rows = policy.blank_rows(count)
    return torch.no_grad()(lambda: policy.act(rows))


def _learning(config: Config, policy: ActorCriticPolicy, count: int) -> Call:
    length = max(1, min(config.rollout, count // 2))
    shape = (length + 1, max(1, count // length))
    batch = {name: rows.unflatten(0, shape) for name, rows in policy.blank_rows(shape[0] * shape[1]).items()}
    batch |= {name: torch.zeros(shape, dtype=torch.bool) for name in ("final", "terminated")}
    batch |= {name: torch.zeros(shape) for name in ("reward", "log_prob")}
    batch |= {"action": torch.zeros(*shape, policy.layout.actions.size), "valid": ~batch["final"]}
    settings = config.replace(epochs=1, minibatches=1, compile=False)
    return partial(_StandIn(policy, settings).update, batch, 0)


def can_balance(config: Config, source: EnvSource, algorithm: type[Algorithm]) -> bool:
    """A GPU takes too long to start for a timing, and a user's network is not run in the runner."""
    is_ours = algorithm.network is ActorCriticPolicy and config.has_plain_network()
    on_cpu = {config.device, *config.inference_devices} == {"cpu"} and config.learners == 1
    is_timed = source.pace is not None and not source.mostly_waits
    return is_timed and is_ours and on_cpu and algorithm.learns_from == "rollouts"


def balanced(config: Config, costs: Costs, synchronous: bool, images: bool, threads: int | None) -> Config:
    """Sets the workers and the learner's threads. `threads` is the number that the user gave, if any."""
    cpus = linux.granted_cpus()
    sampling = costs.env + costs.acting
    useful = cpus if images else useful_threads(config, (config.batch_size or 0) // config.minibatches, cpus)
    if synchronous:
        threads = threads or useful
        workers = cpus
        why = "they take turns on the CPUs"
    else:
        share = costs.learning / (costs.learning + sampling)
        # A small network's threads meet many times in a millisecond, so none may share a CPU with a worker.
        most = useful if images else min(useful, cpus - 1)
        threads = threads or max(1, min(most, round(cpus * share)))
        room = cpus - threads - (config.inference_workers or 0) if cpus > FEW_CPUS else cpus
        workers = min(room, math.ceil(HEADROOM * threads * sampling / costs.learning))
        why = "the learner could not keep up with more workers" if workers < room else "that fills the CPUs"
    workers = max(config.inference_workers or 1, min(workers, config.num_envs // max(2, config.population)))
    log.info(
        "A step takes %s µs in the env, %s to act and %s to learn from. So --num-workers %d "
        "--learner-threads %d --inference %s: %s.",
        *(f"{1e6 * cost:,.{int(cost < 1e-5)}f}" for cost in costs), workers, threads, config.inference, why,
    )  # fmt: skip
    return config.replace(num_workers=workers, learner_threads=threads)
