"""PettingZoo's parallel and turn-based envs behind one interface. Agents are known by their place."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from axiomrl.envs.spaces.layout import Layout
from axiomrl.envs.spaces.observations import MASK_KEY, observation_parts
from axiomrl.envs.spaces.selection import GLOBAL_STATE, Selection, Uses
from axiomrl.errors import EnvError, SettingsError


class AgentStep(NamedTuple):
    """What one agent is shown: on its turn, or as it leaves."""

    agent: int
    observation: Any  # None if it left without one
    info: Mapping[str, Any]
    reward: float = 0.0  # since its last sight
    left: bool = False
    terminated: bool = False


def has_agents(env: Any) -> bool:
    """Whether it is a PettingZoo env, whose spaces are functions of an agent."""
    return callable(getattr(env, "observation_space", None))


def with_global_state(
    layouts: dict[str, Layout], state: spaces.Space, uses: Uses | None = None
) -> dict[str, Layout]:
    """Each agent's layout, with the parts that a central critic also sees."""
    shared = tuple(replace(part, root=GLOBAL_STATE) for part in observation_parts(state, 2, uses))
    return {name: replace(own, observations=own.observations + shared) for name, own in layouts.items()}


def pettingzoo_game(env: Any, order: Iterable[str] = ()) -> "Game":
    """Its agents take that `order`, if it names them all: an env may list them from a set."""
    if not getattr(env, "possible_agents", None):
        raise SettingsError(f"{type(env).__name__} must list every agent that can appear in possible_agents")
    agents, order = {str(agent): agent for agent in env.possible_agents}, list(order)
    ordered = [agents[name] for name in (order if set(order) == agents.keys() else agents)]
    return (TurnBasedGame if hasattr(env, "agent_iter") else ParallelGame)(env, ordered)


class Game(ABC):
    """One interface to all envs with many agents. Agents are known by their places."""

    def __init__(self, env: Any, agents: list[Any]) -> None:
        self.env, self.agents = env, agents
        self._places = {agent: place for place, agent in enumerate(self.agents)}

    @abstractmethod
    def reset(self, seed: int | None = None) -> list[AgentStep]:
        """Starts an episode, and returns what the first agents to move are shown."""

    @abstractmethod
    def step(self, actions: dict[int, Any]) -> list[AgentStep]:
        """Takes an action for each agent that was just shown something, and has not left."""

    @abstractmethod
    def observations(self) -> dict[str, Any]:
        """Of all agents that are present, by name."""

    def spaces_of(self, agent: Any) -> tuple[spaces.Space, spaces.Space]:
        """An agent's observation space and action space."""
        return self.env.observation_space(agent), self.env.action_space(agent)

    def layouts(
        self, central_critic: bool, mask_key: str, selection: Selection
    ) -> tuple[dict[str, Layout], bool, list[AgentStep]]:
        """Each agent's, whether their global state is the env's own, and what a reset has shown."""
        sights = self.reset(seed=0)
        masked = (
            sight.info for sight in sights if {MASK_KEY, mask_key.partition(".")[0]} & sight.info.keys()
        )
        info = next(masked, {})
        seen = {str(agent): self.spaces_of(agent)[0] for agent in self.agents}
        state = self._state_space() if central_critic else None
        layouts = {
            str(agent): Layout.of(*self.spaces_of(agent), info, mask_key, selection) for agent in self.agents
        }
        if central_critic:
            whole = state or spaces.Dict(list(seen.items()))
            layouts = with_global_state(layouts, whole, selection.uses_in_state(whole, () if state else seen))
        return layouts, state is not None, sights

    def _refuse_late_reward(self, agent: Any, reward: float) -> None:
        if reward:
            raise EnvError(
                f"{agent} is paid {reward:g} after it has left, so it cannot learn from that; "
                "pay it 0, or keep it in play until it has been paid"
            )

    def _state_space(self) -> spaces.Space | None:
        with suppress(NotImplementedError, AttributeError):
            if (
                callable(getattr(self.env, "unwrapped", self.env).state)
                and (state := self.env.state()) is not None
            ):
                declared = getattr(self.env, "state_space", None)
                fits = declared is not None and declared.shape in (None, getattr(state, "shape", None))
                return declared if fits else spaces.Box(-np.inf, np.inf, np.shape(state))
        return None


class ParallelGame(Game):
    def reset(self, seed: int | None = None) -> list[AgentStep]:
        self._observations, infos = self.env.reset(seed=seed)
        return [
            AgentStep(self._places[agent], self._observations[agent], infos.get(agent) or {})
            for agent in self.env.agents
        ]

    def step(self, actions: dict[int, Any]) -> list[AgentStep]:
        named = {self.agents[place]: action for place, action in actions.items()}
        self._observations, rewards, terminated, truncated, infos = self.env.step(named)
        sights, present = [], dict.fromkeys(self.env.agents)
        for agent in rewards.keys() - named.keys():
            if agent not in present or terminated.get(agent) or truncated.get(agent):
                self._refuse_late_reward(agent, rewards[agent])
        for agent in named | present:
            left = agent not in present or terminated.get(agent) or truncated.get(agent)
            if agent in named or not left:
                observation = self._observations.get(agent) if left else self._observations[agent]
                reward, info = float(rewards.get(agent, 0)), infos.get(agent) or {}
                for_good = left and (terminated.get(agent) or not truncated.get(agent))
                sights.append(
                    AgentStep(self._places[agent], observation, info, reward, bool(left), bool(for_good))
                )
        return sights

    def observations(self) -> dict[str, Any]:
        return {str(agent): each for agent, each in self._observations.items()}


class TurnBasedGame(Game):
    """`last` gives all that an agent has earned since its move, on the others' turns too."""

    def reset(self, seed: int | None = None) -> list[AgentStep]:
        self.env.reset(seed=seed)
        self._last_paid: dict[Any, Any] = {}  # to each that has left, which a careless env goes on showing
        return self._up_to_next_turn()

    def step(self, actions: dict[int, Any]) -> list[AgentStep]:
        (action,) = actions.values()
        self.env.step(action)
        for agent, paid in self._last_paid.items():
            if (reward := self._rewards.get(agent, 0)) != paid and agent not in self.env.agents:
                self._refuse_late_reward(agent, reward)
        return self._up_to_next_turn()

    def observations(self) -> dict[str, Any]:
        return {str(agent): self.env.observe(agent) for agent in self.env.agents}

    @property
    def _rewards(self) -> Mapping[Any, Any]:
        return getattr(self.env, "rewards", {})

    def _up_to_next_turn(self) -> list[AgentStep]:
        sights = []
        while self.env.agents:
            observation, reward, terminated, truncated, info = self.env.last()
            place, left = self._places[self.env.agent_selection], bool(terminated or truncated)
            sights.append(AgentStep(place, observation, info or {}, float(reward), left, bool(terminated)))
            if not left:
                break
            self._last_paid[self.env.agent_selection] = self._rewards.get(self.env.agent_selection)
            self.env.step(None)
        return sights
