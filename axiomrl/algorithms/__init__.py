"""One file per algorithm, over pure functions for returns and losses."""

from axiomrl.algorithms.a2c import A2C
from axiomrl.algorithms.actor_critic import ActorCritic
from axiomrl.algorithms.appo import APPO
from axiomrl.algorithms.impala import IMPALA
from axiomrl.algorithms.ppo import PPO

ALGORITHMS: dict[str, type[ActorCritic]] = {"appo": APPO, "impala": IMPALA, "ppo": PPO, "a2c": A2C}
