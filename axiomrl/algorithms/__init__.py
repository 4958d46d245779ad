"""One file per algorithm, over pure functions for returns and losses."""

import inspect

from axiomrl.algorithms.a2c import A2C
from axiomrl.algorithms.actor_critic import ActorCritic
from axiomrl.algorithms.appo import APPO
from axiomrl.algorithms.base import Algorithm
from axiomrl.algorithms.impala import IMPALA
from axiomrl.algorithms.off_policy import OffPolicy
from axiomrl.algorithms.offline import Offline
from axiomrl.algorithms.ppo import PPO
from axiomrl.config.imports import import_object
from axiomrl.config.types import BUILT_IN_ALGORITHMS
from axiomrl.errors import SettingsError

__all__ = [
    "A2C",
    "APPO",
    "IMPALA",
    "PPO",
    "ActorCritic",
    "Algorithm",
    "OffPolicy",
    "Offline",
    "find_algorithm",
]


def find_algorithm(name: str) -> type[Algorithm]:
    """A built-in one is the class of that name, in capitals, in the file of that name."""
    found = import_object(f"{__name__}.{name}:{name.upper()}" if name in BUILT_IN_ALGORITHMS else name)
    if not (isinstance(found, type) and issubclass(found, Algorithm)) or inspect.isabstract(found):
        raise SettingsError(
            f"--algo {name} must subclass axiomrl.algorithms.ActorCritic, with targets and an objective, "
            "or OffPolicy or Offline, with a learn method"
        )
    return found
