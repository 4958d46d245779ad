"""MAPPO (Yu et al. 2022): PPO for many agents, with a critic that sees what all of them see."""

from axiomrl.algorithms.ppo import PPO
from axiomrl.config.own_settings import Uses


class MAPPO(PPO):
    """PPO with a central critic, which sees the env's state or all agents' observations."""

    uses = Uses(critic="central")
