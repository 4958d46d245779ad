"""`axiomrl check`: an env's API, and then whether fresh processes reproduce its steps."""

import hashlib
import logging
from contextlib import closing
from copy import copy, deepcopy
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from axiomrl.config.settings import Config
from axiomrl.envs.adapters.batch import close_quietly
from axiomrl.envs.checks.api import VECTOR_ENVS, Findings, check, make_one, maker_to_check
from axiomrl.envs.making.attributes import SAME_OBJECT
from axiomrl.envs.making.maker import EnvMaker
from axiomrl.envs.making.source import EnvSource
from axiomrl.envs.making.spec import load_counting_threads
from axiomrl.errors import EnvError, RunError
from axiomrl.runtime.processes.standby import call_isolated
from axiomrl.sampling.global_random import seed_globals

REPEATED_STEPS = 200
HASH_SEEDS = "1234"  # one process for each; a set of two names has the same order in all once in eight times


class Played(NamedTuple):
    """What an env did in one fresh process."""

    findings: Findings
    agents: list[str]  # in the env's own order
    digests: list[bytes]  # of all that it gave at each step, from fixed seeds


def check_thoroughly(config: Config, steps: int, seconds: float = 20) -> Findings:
    """Adds what fresh processes show to `check`. A simulator may be built only once, so it gets none.

    `check` steps for at most those `seconds`, and so do the fresh processes together.
    """
    maker = maker_to_check(config)
    limit = seconds + (config.start_timeout if maker.may_step_tensors else config.step_timeout)
    try:
        findings = call_isolated(partial(check, config, steps, seconds), "the env", limit, "--max-seconds")
    except RunError as error:
        return Findings(faults={"raised": str(error)})
    if findings.is_simulator or findings.faults.keys() & {"api", "raised", "statistics", "mask", "mode"}:
        return findings
    share = int(seconds / len(HASH_SEEDS) / findings.step_seconds)
    play = partial(_play, maker, config, min(steps, max(share, 1), REPEATED_STEPS))
    isolated = partial(call_isolated, play, "the env", limit, "--max-seconds")
    try:
        plays = [isolated({"PYTHONHASHSEED": seed}) for seed in HASH_SEEDS]
    except RunError as error:
        findings.faults["fresh"] = f"in a process of its own, {error}"
        return findings
    findings.facts[-1:-1] = plays[0].findings.facts
    findings.faults |= plays[0].findings.faults
    by_step = enumerate(zip(*(played.digests for played in plays), strict=True), 1)
    if any(played.agents != plays[0].agents for played in plays):
        findings.faults["order"] = (
            "the order of possible_agents changes from one process to the next, as a set's does; "
            "a run keeps the first that it sees, so two runs do not repeat each other"
        )
    elif differing := [step for step, digests in by_step if len(set(digests)) > 1]:
        findings.faults["repeat"] = (
            f"at step {differing[0]}, the same seed and actions gave another result in another process, so "
            "--deterministic will not repeat; look for an unseeded generator, the clock, or a set's order"
        )
    return findings


def _play(maker: EnvMaker, config: Config, steps: int) -> Played:
    """Steps the env as a worker would. The process must not have imported it yet."""
    logging.getLogger("axiomrl").setLevel(logging.ERROR)  # the first check has given its notices
    findings = Findings()
    if load_counting_threads(maker):
        findings.facts.append("Its import computes, and starts threads, so each worker will import it anew.")
    seed_globals(0)
    if _changes_its_arguments(maker):
        findings.faults["kwargs"] = "the env changes its --env-kwargs in place; a run gives each env a copy"
    source = EnvSource.probe(config, maker)
    if _is_one_object(source.maker):
        findings.faults["object"] = f"{maker.family.name} {SAME_OBJECT}"
        return Played(findings, [], [])
    count = source.fixed_size or (VECTOR_ENVS if source.maker.native else 1)
    with closing(source.random_steps(count=count)) as results:
        given = ((np.asarray(outcome.reward), *row.values()) for outcome, row in islice(results, steps))
        digests = [hashlib.sha256(b"".join(map(np.ndarray.tobytes, arrays))).digest() for arrays in given]
    return Played(findings, list(source.policy_map.agents), digests)


def _changes_its_arguments(maker: EnvMaker) -> bool:
    family = copy(maker.family)
    family.kwargs = deepcopy(family.kwargs)
    close_quietly(family.make_vector(VECTOR_ENVS, 0, 1) if maker.native else family.make())
    return family.kwargs != maker.family.kwargs


def _is_one_object(maker: EnvMaker) -> bool:
    first = make_one(maker)
    try:
        close_quietly(make_one(maker))
    except EnvError:
        return True
    except Exception:  # only one may exist at a time
        return False
    finally:
        close_quietly(first)
    return False
