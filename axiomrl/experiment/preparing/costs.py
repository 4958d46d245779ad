"""Times acting and an update for a moment at the start, on one CPU thread and on blank rows."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from time import perf_counter
from timeit import repeat
from typing import NamedTuple

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from axiomrl.algorithms.appo import APPO
from axiomrl.config.settings import Config
from axiomrl.envs.making.source import EnvSource
from axiomrl.models.cpu.description import describe
from axiomrl.models.cpu.numpy_policy import build
from axiomrl.models.policy import ActorCriticPolicy, Policy, Tensors
from axiomrl.runtime.job import apart

SECONDS, REPEATS, GROWTH = 0.4, 3, 8  # the first is for each of the two
Call = Callable[[], object]


class Costs(NamedTuple):
    """The CPU seconds of one env step."""

    env: float
    acting: float
    learning: float


def time_costs(config: Config, source: EnvSource, policy: Policy, in_numpy: bool) -> Costs:
    """For a resolved config, and a source that has its pace. APPO stands in for any on-policy algorithm."""
    assert source.pace and config.num_workers and config.batch_size and isinstance(policy, ActorCriticPolicy)
    policy, columns = deepcopy(policy), source.columns_per_env
    if config.precision == "bf16":
        policy.use_bf16()
    with apart(config.seed), threadpool_limits(1, "blas"), torch.inference_mode(False):
        acting = _seconds_a_row(
            partial(_acting, config, policy, in_numpy), columns * config.num_envs // config.num_workers
        )
        one_pass = _seconds_a_row(
            partial(_learning, config, policy), columns * config.batch_size // config.minibatches
        )
    return Costs(source.pace.computing, columns * acting, columns * config.epochs * one_pass)


def _seconds_a_row(prepare: Callable[[int], Call], wanted: int) -> float:
    """With as many of the wanted rows as there is time for."""
    deadline, rows = perf_counter() + SECONDS, min(wanted, GROWTH)
    while True:
        seconds = min(repeat(prepare(rows), number=1, repeat=REPEATS))
        affordable = min(wanted, GROWTH * rows, int(rows * (deadline - perf_counter()) / REPEATS / seconds))
        if affordable <= rows:
            return seconds / rows
        rows = affordable


def _acting(config: Config, policy: ActorCriticPolicy, in_numpy: bool, count: int) -> Call:
    rows = policy.blank_rows(count)
    if not in_numpy:
        return torch.no_grad()(lambda: policy.act(rows))
    actor = build(describe(policy), _arrays(policy.state_dict()))
    return partial(actor.act, _arrays(rows), np.random.default_rng(0))


def _learning(config: Config, policy: ActorCriticPolicy, count: int) -> Call:
    length = max(1, min(config.rollout, count // 2))
    shape = (length + 1, max(1, count // length))
    batch = {name: each.unflatten(0, shape) for name, each in policy.blank_rows(shape[0] * shape[1]).items()}
    batch |= {name: torch.zeros(shape, dtype=torch.bool) for name in ("final", "terminated")}
    batch |= {name: torch.zeros(shape) for name in ("reward", "log_prob")}
    batch |= {"action": torch.zeros(*shape, policy.layout.actions.size), "valid": ~batch["final"]}
    settings = config.replace(epochs=1, minibatches=1, extra_loss=None, compile=False)
    return partial(APPO(policy, settings).update, batch, 0)


def _arrays(tensors: Tensors) -> dict[str, np.ndarray]:
    return {name: each.numpy() for name, each in tensors.items()}
