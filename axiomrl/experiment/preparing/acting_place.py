"""Decides by timing whether the workers of a run on a GPU act on their own CPUs.

A request to central inference goes through a pipe to another process, and its reply comes back through
another. If a worker can act in less time than that takes, no GPU is fast enough to make up for it.
"""

import logging
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from statistics import median
from timeit import repeat

from axiomrl.config.settings import Config
from axiomrl.envs.spaces.policy_map import PolicyMap
from axiomrl.experiment.preparing.placement import acts_compiled
from axiomrl.models.policy import Policy
from axiomrl.sampling.acting_program import acting_program
from axiomrl.sampling.compiled_actor import CompiledActor
from axiomrl.sampling.plan import Plan

log = logging.getLogger(__name__)

ACTING_REPEATS, ROUND_TRIPS = 5, 101


def acts_sooner_in_workers(config: Config, plan: Plan, policy_map: PolicyMap, policy: Policy) -> bool:
    """Whether a resolved config that has central inference would be faster with local inference."""
    if config.inference == "local" or config.ray or config.is_offline:
        return False
    if not acts_compiled(config.replace(inference="local", inference_workers=None), policy_map):
        return False
    groups = plan.workers[-1]  # no worker has more envs than the last
    acting = acting_seconds(policy, sum(plan.widths[group] for group in groups))
    if acting is None:
        return False
    asking = len(groups) * round_trip_seconds()
    log.info(
        "A worker takes %.0f µs to act on its CPU, and %.0f to ask another process. So --inference %s.",
        1e6 * acting, 1e6 * asking, "local" if acting < asking else "central",
    )  # fmt: skip
    return acting < asking


def acting_seconds(policy: Policy, rows: int) -> float | None:
    """How long the compiled policy takes for that many rows. None if it cannot be compiled."""
    program = acting_program(policy, rows, rows)
    if program is None:
        return None
    actor = CompiledActor(program)
    return min(repeat(partial(actor.act, rows, actor.rng(0)), number=1, repeat=ACTING_REPEATS))


def round_trip_seconds() -> float:
    """How long it takes to wake a sleeping thread through a pipe, and to be woken by its reply."""
    with ExitStack() as cleanup:
        requests, replies = os.pipe(), os.pipe()
        for descriptor in (requests[0], *replies):
            cleanup.callback(os.close, descriptor)

        def answer() -> None:
            while request := os.read(requests[0], 1):
                os.write(replies[1], request)

        def ask() -> None:
            os.write(requests[1], b"?")
            os.read(replies[0], 1)

        cleanup.enter_context(ThreadPoolExecutor(1)).submit(answer)
        cleanup.callback(os.close, requests[1])  # which ends the thread
        return median(repeat(ask, number=1, repeat=ROUND_TRIPS))
