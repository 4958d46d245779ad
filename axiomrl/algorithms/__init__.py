"""One file per algorithm: `--algo name` is the class NAME in name.py. They are built from `parts`."""

from axiomrl.algorithms.a2c import A2C
from axiomrl.algorithms.appo import APPO
from axiomrl.algorithms.bc import BC
from axiomrl.algorithms.crossq import CROSSQ
from axiomrl.algorithms.dagger import DAGGER
from axiomrl.algorithms.dqn import DQN
from axiomrl.algorithms.fasttd3 import FASTTD3
from axiomrl.algorithms.impala import IMPALA
from axiomrl.algorithms.iql import IQL
from axiomrl.algorithms.mappo import MAPPO
from axiomrl.algorithms.parts.off_policy import OffPolicy
from axiomrl.algorithms.parts.offline import Offline
from axiomrl.algorithms.parts.on_policy import ActorCritic, OnPolicy
from axiomrl.algorithms.ppo import PPO
from axiomrl.algorithms.pqn import PQN
from axiomrl.algorithms.qmix import QMIX
from axiomrl.algorithms.rainbow import RAINBOW
from axiomrl.algorithms.sac import SAC
from axiomrl.algorithms.td3 import TD3
from axiomrl.config.own_settings import Setting

__all__ = [
    "A2C",
    "APPO",
    "BC",
    "CROSSQ",
    "DAGGER",
    "DQN",
    "FASTTD3",
    "IMPALA",
    "IQL",
    "MAPPO",
    "PPO",
    "PQN",
    "QMIX",
    "RAINBOW",
    "SAC",
    "TD3",
    "ActorCritic",
    "OffPolicy",
    "Offline",
    "OnPolicy",
    "Setting",
]
