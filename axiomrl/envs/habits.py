"""What an env does that no single step shows. It needs a process in which the env has yet to be imported."""

import hashlib
import random
import sys
from copy import deepcopy
from typing import NamedTuple

import numpy as np

from axiomrl.config.settings import Config
from axiomrl.envs.batch import close_quietly
from axiomrl.envs.check import VECTOR_ENVS, make_one
from axiomrl.envs.instances import SAME_OBJECT
from axiomrl.envs.maker import EnvMaker
from axiomrl.envs.source import EnvSource
from axiomrl.envs.traits import load_counting_threads
from axiomrl.errors import EnvError


class Habits(NamedTuple):
    """Of an env in one process."""

    faults: dict[str, str]
    facts: list[str]
    agents: list[str]  # in the env's own order
    digests: list[bytes]  # of all that it gave at each step, from fixed seeds


def habits_of(maker: EnvMaker, config: Config, steps: int) -> Habits:
    """Steps it as a worker would, with the global generators seeded as they are there."""
    facts, faults = [], {}
    if load_counting_threads(maker):
        facts.append("Its import computes, and starts threads, so each worker will import it anew.")
    random.seed(0)
    np.random.seed(0)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)
    if _changes_its_arguments(maker):
        faults["kwargs"] = "the env changes its --env-kwargs in place; a run gives each env a copy"
    if _is_one_object(maker):
        return Habits(faults | {"object": f"{maker.family.name} {SAME_OBJECT}"}, facts, [], [])
    source = EnvSource.of(maker, config)
    return Habits(faults, facts, list(source.policy_map.agents), _digests(source, steps))


def _changes_its_arguments(maker: EnvMaker) -> bool:
    family = maker.family
    given, family.kwargs = family.kwargs, deepcopy(family.kwargs)
    close_quietly(family.make_vector(VECTOR_ENVS, 0, 1) if maker.native else family.make())
    changed, family.kwargs = family.kwargs != given, given
    return changed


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


def _digests(source: EnvSource, steps: int) -> list[bytes]:
    policy_map, rng, digests = source.policy_map, np.random.default_rng(0), []
    envs = source.batch(range(VECTOR_ENVS if source.maker.native else 1), np.random.default_rng(0))
    columns = len(envs.observed)
    rows, actions = policy_map.empty_rows(columns), np.zeros((columns, policy_map.action_size), np.float32)
    roles = np.resize(policy_map.policy_of_column, columns)
    try:
        envs.reset(rows)
        for _ in range(steps):
            for role, layout in enumerate(policy_map.layouts):
                drawn = layout.random_actions(policy_map.view(role, rows), columns, rng)
                actions[roles == role, : layout.actions.size] = drawn[roles == role]
            reward = np.asarray(envs.step(actions, rows).reward)
            digests.append(
                hashlib.sha256(b"".join(each.tobytes() for each in (reward, *rows.values()))).digest()
            )
    finally:
        envs.close()
    return digests
