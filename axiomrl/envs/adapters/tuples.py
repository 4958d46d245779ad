"""Gymnasium envs with a tuple of agents and a list of rewards, such as rware and lbforaging."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import spaces

from axiomrl.envs.adapters.pettingzoo import AgentStep, Game, has_agents, pettingzoo_game
from axiomrl.envs.spaces.layout import Layout
from axiomrl.errors import EnvError


def find_game(env: Any, mask_key: str, order: Iterable[str] = ()) -> Game | None:
    """Returns the env as a game if it has many agents. It may reset the env and step it once."""
    return game_of(env, order) if has_agents(env) or _pays_each_agent(env, mask_key) else None


def game_of(env: Any, order: Iterable[str] = ()) -> Game:
    """Returns the game of an env that is known to have many agents."""
    return pettingzoo_game(env, order) if has_agents(env) else TupleGame(env)


class TupleGame(Game):
    """All agents move at once. Each flag is one for all of them, or a list with one for each."""

    def __init__(self, env: Any) -> None:
        super().__init__(env, [f"agent_{place}" for place in range(len(env.action_space))])

    def spaces_of(self, agent: Any) -> tuple[spaces.Space, spaces.Space]:
        place = self._places[agent]
        return self.env.observation_space[place], self.env.action_space[place]

    def reset(self, seed: int | None = None) -> list[AgentStep]:
        observations, info = self.env.reset(seed=seed)
        self._observations = self._one_each(observations, "observations")
        self._actions: dict[int, Any] = {}
        return [AgentStep(place, seen, self._info_of(place, info)) for place, seen in enumerate(observations)]

    def step(self, actions: dict[int, Any]) -> list[AgentStep]:
        self._actions |= actions  # The env still needs an action for an agent that has left: its last one.
        observations, rewards, *flags, info = self.env.step(tuple(self._actions.values()))
        self._observations = self._one_each(observations, "observations")
        terminated, truncated = (
            self._one_each(flag, "flags") if _is_list(flag) else [flag] * len(self.agents) for flag in flags
        )
        steps = []
        for place, reward in enumerate(self._one_each(rewards, "rewards")):
            if place in actions:
                ending = bool(terminated[place] or truncated[place]), bool(terminated[place])
                own_info = self._info_of(place, info)
                steps.append(AgentStep(place, observations[place], own_info, float(reward), *ending))
            else:
                self._refuse_late_reward(self.agents[place], reward)
        return steps

    def observations(self) -> dict[str, Any]:
        return dict(zip(self.agents, self._observations, strict=True))

    def _one_each(self, values: Any, what: str) -> Any:
        if not _is_list(values) or len(values) != len(self.agents):
            raise EnvError(
                f"the env has a tuple of {len(self.agents)} agents, so it must give a list of as many "
                f"{what}, and not {values!r:.200}"
            )
        return values

    def _info_of(self, place: int, info: Any) -> Any:
        """Takes one agent's share of each list that has an entry for every agent. The rest is for all."""
        if isinstance(info, Mapping):
            return {key: self._info_of(place, value) for key, value in info.items()}
        return info[place] if _is_list(info) and len(info) == len(self.agents) else info


def _pays_each_agent(env: Any, mask_key: str) -> bool:
    """One agent may have Tuple spaces too, so only the reward of a real step can tell the two apart."""
    both = [getattr(env, f"{kind}_space", None) for kind in ("observation", "action")]
    sizes = [len(space) for space in both if isinstance(space, spaces.Tuple)]
    if len(sizes) < 2 or sizes[0] != sizes[1] or hasattr(env, "single_action_space"):
        return False
    with suppress(Exception):  # A run meets that fault again, and reports it with its cause.
        reward = env.step(_first_action(env, mask_key))[1]
        return isinstance(reward, list | tuple) or np.size(reward) > 1
    return False


def _first_action(env: Any, mask_key: str) -> Any:
    """Resets the env, and draws an action that the agents' masks allow, or the mask of the whole tuple."""
    game = TupleGame(env)
    with suppress(ValueError):  # The mask does not split by agent.
        return tuple(
            _legal_action(game.spaces_of(game.agents[step.agent]), step.observation, step.info, mask_key)
            for step in game.reset(seed=0)
        )
    observation, info = env.reset(seed=0)
    return _legal_action((env.observation_space, env.action_space), observation, info, mask_key)


def _legal_action(both: tuple[spaces.Space, spaces.Space], observation: Any, info: Any, mask_key: str) -> Any:
    layout = Layout.of(*both, info, mask_key)
    layout.write(row := layout.empty_rows(1), 0, observation, info)
    return layout.actions.one_by_one(layout.random_actions(row, 1, np.random.default_rng(0)))[0]


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0
