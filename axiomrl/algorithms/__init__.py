"""One file per algorithm, over pure functions for returns and losses."""

import inspect

from axiomrl.algorithms.a2c import A2C
from axiomrl.algorithms.actor_critic import ActorCritic
from axiomrl.algorithms.appo import APPO
from axiomrl.algorithms.impala import IMPALA
from axiomrl.algorithms.mappo import MAPPO
from axiomrl.algorithms.ppo import PPO
from axiomrl.config.imports import import_object
from axiomrl.errors import SettingsError

ALGORITHMS: dict[str, type[ActorCritic]] = {
    each.__name__.lower(): each for each in (APPO, IMPALA, PPO, A2C, MAPPO)
}


def find_algorithm(name: str) -> type[ActorCritic]:
    found = ALGORITHMS.get(name) or import_object(name)
    if not (isinstance(found, type) and issubclass(found, ActorCritic)) or inspect.isabstract(found):
        raise SettingsError(
            f"--algo {name} must subclass axiomrl.algorithms.ActorCritic, with targets and an objective"
        )
    return found
