"""What an env does that no single step shows. It needs a process in which the env has yet to be imported."""

import hashlib
import logging
import random
import sys
from contextlib import closing
from copy import deepcopy
from itertools import islice
from typing import NamedTuple

import numpy as np

from axiomrl.config.settings import Config
from axiomrl.envs.adapters.batch import close_quietly
from axiomrl.envs.checks.api import VECTOR_ENVS, make_one
from axiomrl.envs.making.attributes import SAME_OBJECT
from axiomrl.envs.making.maker import EnvMaker
from axiomrl.envs.making.source import EnvSource
from axiomrl.envs.making.spec import load_counting_threads
from axiomrl.errors import EnvError


class Habits(NamedTuple):
    """Of an env in one process."""

    faults: dict[str, str]
    facts: list[str]
    agents: list[str]  # in the env's own order
    digests: list[bytes]  # of all that it gave at each step, from fixed seeds


def habits_of(maker: EnvMaker, config: Config, steps: int) -> Habits:
    """Steps it as a worker would, with the global generators seeded as they are there."""
    logging.getLogger("axiomrl").setLevel(logging.ERROR)  # the first check has given its notices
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
    with closing(source.random_steps(count=VECTOR_ENVS if source.maker.native else 1)) as results:
        arrays = ((np.asarray(outcome.reward), *rows.values()) for outcome, rows in islice(results, steps))
        return [hashlib.sha256(b"".join(map(np.ndarray.tobytes, each))).digest() for each in arrays]
