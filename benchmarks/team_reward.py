"""A wrapper for PettingZoo's parallel envs, with which agents gain nothing by taking each other's rewards."""

from typing import Any

from pettingzoo.utils.wrappers import BaseParallelWrapper


class TeamReward(BaseParallelWrapper):
    """Shares each step's rewards equally among the agents that are present."""

    def step(self, actions: dict[str, Any]) -> tuple[dict, dict, dict, dict, dict]:
        observations, rewards, *rest = super().step(actions)
        return observations, dict.fromkeys(rewards, sum(rewards.values()) / len(rewards)), *rest
