"""How far the agents of an env learn as a team."""

from typing import NamedTuple

from axiomrl.envs.policy_map import PolicyMap


class Teamwork(NamedTuple):
    """The settings team_reward, self_play and lockstep."""

    share: float = 0
    by_side: bool = False
    lockstep: bool = False

    def teams(self, policy_map: PolicyMap) -> list[int]:
        """Each agent's. All are one team, unless sides play against each other."""
        return policy_map.sides if self.by_side else [0] * len(policy_map.agents)


ALONE = Teamwork()
