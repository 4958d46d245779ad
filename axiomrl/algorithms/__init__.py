"""One file per algorithm: `--algo name` is the class NAME in name.py. They are built from `parts`.

dqn.py, pqn.py and fasttd3.py import only from here and from `axiomrl.models`, so a user's copy of one of
these files keeps working when modules move. The names that they import must come first below.
"""

from axiomrl.algorithms.parts.base import never
from axiomrl.algorithms.parts.from_replay import Minibatch
from axiomrl.algorithms.parts.from_rollouts import OnPolicy
from axiomrl.algorithms.parts.minibatches import side_by_side
from axiomrl.algorithms.parts.off_policy import OffPolicy
from axiomrl.algorithms.parts.offline import Offline
from axiomrl.algorithms.parts.on_policy import ActorCritic
from axiomrl.algorithms.parts.q_learning import epsilon, has_no_critic, needs_one_choice
from axiomrl.algorithms.parts.returns import clip_rewards, gae
from axiomrl.algorithms.td3 import TD3
from axiomrl.config.own_settings import Setting, Uses, own_values
from axiomrl.config.settings import Config
from axiomrl.config.traits import Unused
from axiomrl.device.collectives import share_of_mean, summed

# isort: split
from axiomrl.algorithms.a2c import A2C
from axiomrl.algorithms.appo import APPO
from axiomrl.algorithms.bc import BC
from axiomrl.algorithms.cql import CQL
from axiomrl.algorithms.crossq import CROSSQ
from axiomrl.algorithms.dagger import DAGGER
from axiomrl.algorithms.ddpg import DDPG
from axiomrl.algorithms.dqn import DQN
from axiomrl.algorithms.fasttd3 import FASTTD3
from axiomrl.algorithms.flashsac import FLASHSAC
from axiomrl.algorithms.impala import IMPALA
from axiomrl.algorithms.iql import IQL
from axiomrl.algorithms.mappo import MAPPO
from axiomrl.algorithms.ppo import PPO
from axiomrl.algorithms.pqn import PQN
from axiomrl.algorithms.qmix import QMIX
from axiomrl.algorithms.rainbow import RAINBOW
from axiomrl.algorithms.sac import SAC

__all__ = [
    "A2C",
    "APPO",
    "BC",
    "CQL",
    "CROSSQ",
    "DAGGER",
    "DDPG",
    "DQN",
    "FASTTD3",
    "FLASHSAC",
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
    "Config",
    "Minibatch",
    "OffPolicy",
    "Offline",
    "OnPolicy",
    "Setting",
    "Unused",
    "Uses",
    "clip_rewards",
    "epsilon",
    "gae",
    "has_no_critic",
    "needs_one_choice",
    "never",
    "own_values",
    "share_of_mean",
    "side_by_side",
    "summed",
]
