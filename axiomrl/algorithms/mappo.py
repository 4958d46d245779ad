"""MAPPO (Yu et al. 2022): PPO for many agents, with a critic that sees what all of them see."""

from typing import Any, ClassVar

from axiomrl.algorithms.ppo import PPO


class MAPPO(PPO):
    """PPO with a central critic, which sees the env's state or all agents' observations."""

    requires: ClassVar[dict[str, Any]] = {"critic": "central"}
