"""Steps envs with many agents in a loop. Each agent has a column, which holds its own decisions alone."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from axiomrl.envs.adapters.batch import (
    NO_ENV,
    Columns,
    EnvBatch,
    EnvFault,
    Episode,
    Outcome,
    close_quietly,
)
from axiomrl.envs.adapters.infos import add_terms, numbers_in
from axiomrl.envs.adapters.pettingzoo import AgentStep, Game, game_of
from axiomrl.envs.spaces.layout import Arrays, write_part
from axiomrl.envs.spaces.nests import pick
from axiomrl.envs.spaces.policy_map import PolicyMap


class Teamwork(NamedTuple):
    """The settings team_reward, self_play and lockstep."""

    share: float = 0
    by_side: bool = False
    lockstep: bool = False

    def teams(self, policy_map: PolicyMap) -> list[int]:
        """Each agent's. All are one team, unless sides play against each other."""
        return policy_map.sides if self.by_side else [0] * len(policy_map.agents)


ALONE = Teamwork()


class Pairing(NamedTuple):
    """For one episode: an opponent, unless it is 0, plays every side but this one."""

    side: int = 0
    opponent: int = 0


Pair = Callable[[int], Pairing]  # from an env's number


@dataclass
class _Match:
    """One episode so far."""

    pairing: Pairing
    length: int = 0
    movers: list[int] = field(default_factory=list)
    returns: dict[int, float] = field(default_factory=dict)  # of each agent that has appeared
    terms: dict[int, dict[str, float]] = field(default_factory=dict)  # each agent's sums of its info
    owed: dict[int, float] = field(default_factory=dict)  # to each agent in play, of its team's rewards
    last_infos: list[dict[str, float]] = field(default_factory=list)


class AgentEnvs(EnvBatch):
    """A step fills only the columns in `observed`, and their rewards are those since their previous rows."""

    def __init__(
        self,
        make: Callable[[], Any],
        policy_map: PolicyMap,
        has_state: bool,
        envs: range,
        seeds: np.random.Generator,
        pair: Pair | None = None,
        running: memoryview | None = None,
        teamwork: Teamwork = ALONE,
    ) -> None:
        self._teamwork, self._teams = teamwork, teamwork.teams(policy_map)
        self.columns_per_env = len(policy_map.agents)
        super().__init__(policy_map.layouts[0], envs, running)
        self._make, self._policy_map, self._has_state, self._seeds = make, policy_map, has_state, seeds
        self._pair = pair or (lambda _: Pairing())
        self._roles, self._layouts = list(policy_map.agents.values()), list(policy_map.roles.values())
        policy_of_column = np.tile(self._roles, len(envs))
        self._columns_of_role = [
            np.flatnonzero(policy_of_column == role).tolist() for role in range(len(self._layouts))
        ]
        self._blank = policy_map.empty_rows(1)
        self._games: dict[int, Game] = {}
        self._matches: dict[int, _Match] = {}
        self._built_at = [0] * len(envs)

    def reset(self, rows: Arrays) -> Columns:
        self._begin_row(rows)
        for index in range(len(self.envs)):
            self.patience.retrying(partial(self._build, index, rows))
        self._refuse_bad_start(self._bad_envs())
        self._final += np.flatnonzero(~self.observed).tolist()
        return self._final

    def step(self, actions: np.ndarray, rows: Arrays) -> Outcome:
        self.steps += 1
        self._begin_row(rows)
        width, errors, ended, decoded = self.columns_per_env, {}, [], self._decoded(actions)
        for index, game in self._games.items():
            self.running[0], match = self.envs[index], self._matches[index]
            try:
                if match.movers:
                    match.length += 1
                    chosen = {agent: decoded[index * width + agent] for agent in match.movers}
                    self._show(index, game.step(chosen))
                    ended += [] if match.movers else [index]
                else:
                    self._start_match(index, None)
            except Exception as error:
                errors[index] = error
        self.running[0] = NO_ENV

        errors = self._bad_envs() | errors
        episodes = [self._episode(index) for index in ended if index not in errors]
        faults = []
        if errors:
            is_news = self._before_rebuilding(
                errors, [self.steps - self._built_at[index] for index in errors]
            )
            faults = [self._rebuild(index, error, rows) for index, error in errors.items()] * is_news
            self._refuse_bad_start(self._bad_envs())
        else:
            self.patience.note_step()
        broken = [index * width + agent for index in errors for agent in range(width)]
        if self._teamwork.lockstep:  # an absent agent idles
            self._final += np.flatnonzero(~self.observed).tolist()
            self.observed[:] = True
        return Outcome(self._rewards, self._final, self._terminated, episodes, faults, broken)

    def _decoded(self, actions: np.ndarray) -> dict[int, Any]:
        """By column."""
        decoded: dict[int, Any] = {}
        for layout, columns in zip(self._layouts, self._columns_of_role, strict=True):
            decoded |= zip(
                columns, layout.actions.one_by_one(actions[columns, : layout.actions.size]), strict=True
            )
        return decoded

    def _begin_row(self, rows: Arrays) -> None:
        self._rows = [self._policy_map.view(role, rows) for role in range(len(self._layouts))]
        self._rewards = [0.0] * len(self.observed)
        self._final: list[int] = []
        self._terminated: list[int] = []
        self.observed[:] = False

    def _columns(self, index: int) -> slice:
        return slice(index * self.columns_per_env, (index + 1) * self.columns_per_env)

    def _build(self, index: int, rows: Arrays) -> None:
        self.running[0], self._built_at[index] = self.envs[index], self.steps
        for name, blank in self._blank.items():
            rows[name][self._columns(index)] = blank
        for earlier in self.instances[index : index + 1]:
            close_quietly(earlier)
        self.instances[index : index + 1] = [env := self._prepared(self._make())]
        self._games[index] = game_of(env, self._policy_map.agents)
        self._start_match(index, int(self._seeds.integers(2**31)))
        self.running[0] = NO_ENV

    def _start_match(self, index: int, seed: int | None) -> None:
        side, opponent = pairing = self._pair(self.envs[index])
        self.opponents[self._columns(index)] = [
            0 if own == side else opponent for own in self._policy_map.sides
        ]
        self._matches[index] = _Match(pairing)
        self._show(index, self._games[index].reset(seed))

    def _show(self, index: int, sights: list[AgentStep]) -> None:
        match, first = self._matches[index], index * self.columns_per_env
        match.movers = []
        for agent, observation, info, reward, left, terminated in sights:
            column, role = first + agent, self._roles[agent]
            if observation is not None or not left:
                self._layouts[role].write(self._rows[role], column, observation, info)
            self.observed[column], self._rewards[column] = True, reward
            match.returns[agent] = match.returns.get(agent, 0.0) + reward
            if self.summed and match.length:
                add_terms(match.terms.setdefault(agent, {}), info, self.summed)
            if left:
                self._final.append(column)
                self._terminated += [column] if terminated else []
                match.last_infos.append(numbers_in(info) | match.terms.get(agent, {}))
            else:
                match.movers.append(agent)
        if self._teamwork.share:
            self._share_rewards(match, first, sights)
        if self.layout.global_parts:
            self._write_global_state(index)

    def _share_rewards(self, match: _Match, first: int, sights: list[AgentStep]) -> None:
        """Among those in play. One that waits for its turn is paid when it is next shown something."""
        share, teams, owed = self._teamwork.share, self._teams, match.owed
        for agent, _, _, reward, *_ in sights:
            mates = [each for each in owed if teams[each] == teams[agent]] if reward and agent in owed else []
            for mate in mates:
                owed[mate] += share * reward / len(mates)
        for agent, _, _, reward, left, _ in sights:
            self._rewards[first + agent] = (1 - share) * reward + owed.pop(agent, 0)
            owed |= {} if left else {agent: 0.0}

    def _write_global_state(self, index: int) -> None:
        game = self._games[index]
        state: Any = game.env.state() if self._has_state else game.observations()
        for part in self.layout.global_parts:
            absent = not self._has_state and state.get(part.path[0]) is None
            row = {stored.field: stored.blank[None] for stored in part.with_remainders}
            if not absent:
                write_part(row, 0, part, pick(state, part.path))
            for rows in self._rows:
                for name, values in row.items():
                    rows[name][self._columns(index)] = values

    def _bad_envs(self) -> dict[int, Exception]:
        return {
            column // self.columns_per_env: error
            for layout, rows in zip(self._layouts, self._rows, strict=True)
            for column, error in layout.bad_values(rows, self._rewards).items()
        }

    def _rebuild(self, index: int, error: Exception, rows: Arrays) -> EnvFault:
        fault = EnvFault(self.envs[index : index + 1], self.steps - self._built_at[index], error)
        columns = self._columns(index)
        self.observed[columns], self._rewards[columns] = False, [0.0] * self.columns_per_env
        for listed in (self._final, self._terminated):
            listed[:] = [column for column in listed if column // self.columns_per_env != index]
        self.patience.retrying(partial(self._build, index, rows))
        return fault

    def _episode(self, index: int) -> Episode:
        match, opponents = self._matches[index], self.opponents[self._columns(index)]
        ours = {agent: total for agent, total in match.returns.items() if not opponents[agent]}
        theirs = [total for agent, total in match.returns.items() if opponents[agent]]
        mean = fmean(ours.values() or [0])
        by_role = {
            role: fmean(total for agent, total in ours.items() if self._roles[agent] == role)
            for role in {self._roles[agent] for agent in ours}
        }
        keys = dict.fromkeys(key for info in match.last_infos for key in info)
        info = {key: fmean(each[key] for each in match.last_infos if key in each) for key in keys}
        score = 0.5 + 0.5 * float(np.sign(mean - fmean(theirs or [mean])))
        return Episode(mean, match.length, info, self.envs[index], by_role, match.pairing.opponent, score)
