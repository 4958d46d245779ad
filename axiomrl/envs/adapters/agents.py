"""Steps envs with many agents in a loop. Each agent has a column, which holds its own decisions alone."""

from collections.abc import Callable
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from axiomrl.envs.adapters.batch import NO_ENV, EnvBatch, EnvFault, Outcome, close_quietly
from axiomrl.envs.adapters.episodes import OPPONENT
from axiomrl.envs.adapters.infos import numbers_in
from axiomrl.envs.adapters.pettingzoo import AgentStep, Game
from axiomrl.envs.adapters.tuples import game_of
from axiomrl.envs.spaces.layout import Arrays, write_part
from axiomrl.envs.spaces.nests import pick
from axiomrl.envs.spaces.observations import LAST_REWARD
from axiomrl.envs.spaces.policy_map import PolicyMap


class Teamwork(NamedTuple):
    share: float = 0
    by_side: bool = False
    lockstep: bool = False

    def teammates(self, policy_map: PolicyMap) -> np.ndarray:
        """1 for each pair [agents, agents] of one team. All are, unless sides play against each other."""
        teams = policy_map.sides if self.by_side else [0] * len(policy_map.role_of_agent)
        return np.equal.outer(teams, teams).astype(np.float32)

    def split(self, rewards: Any, in_play: Any, teammates: Any) -> tuple[Any, Any]:
        """Returns what each agent keeps of its reward, and what it gets of its team's.

        Rewards are [..., agents], as arrays or as tensors. A team shares among those that have 1 `in_play`.
        """
        given = self.share * rewards * in_play / (in_play @ teammates).clip(1)
        return (1 - self.share) * rewards, given @ teammates * in_play


class Pairing(NamedTuple):
    """Who plays one episode: the learner plays this side, and the opponent, unless it is 0, all others."""

    side: int = 0
    opponent: int = 0


Pair = Callable[[int], Pairing]  # from an env's number


class AgentEnvs(EnvBatch):
    """A step fills only the columns in `observed`, and their rewards are those since their previous rows.

    An agent that has yet to appear, or with lockstep any that is absent, has rows that are flagged final.
    """

    def __init__(
        self,
        make: Callable[[], Any],
        has_state: bool,
        teamwork: Teamwork,
        pair: Pair | None,
        policy_map: PolicyMap,
        envs: range,
        seeds: np.random.Generator,
    ) -> None:
        super().__init__(policy_map, envs, seeds)
        self._make = make
        self._has_state = has_state
        self._teamwork = teamwork
        self._teammates = teamwork.teammates(policy_map)
        self._pair = pair or (lambda _: Pairing())
        self._roles = policy_map.role_of_agent
        self._layouts = list(self.policy_map.roles.values())
        role_of_column = np.tile(self._roles, len(envs))
        self._columns_of_role = [
            np.flatnonzero(role_of_column == role).tolist() for role in range(len(self._layouts))
        ]
        self._blank = self.policy_map.empty_rows(1)
        self._games: dict[int, Game] = {}
        self._movers: dict[int, list[int]] = {}  # of each env: the agents whose actions it awaits
        self._last_infos: dict[int, list[dict[str, float]]] = {}  # of each env: of the agents that have left
        self._built_at = [0] * len(envs)
        self._in_play = np.zeros(len(self.observed), bool)
        self._owed = np.zeros(len(self.observed))  # to each agent, of its team's rewards

    def step(self, actions: np.ndarray, row: Arrays) -> Outcome:
        self.steps += 1
        self._begin_row(row)
        decoded = self._decoded(actions)
        errors: dict[int, Exception] = {}
        restarted = bytes(not movers for movers in self._movers.values())
        for env, game in self._games.items():
            self.running[0] = self.envs[env]
            try:
                if movers := self._movers[env]:
                    shown = game.step({agent: decoded[env * len(self._roles) + agent] for agent in movers})
                    self._show(env, shown)
                    for step in shown if self.summed else ():
                        self._add_terms(step.info, env, step.agent)
                    for step in shown if self.info_keys else ():
                        if self._in_play[column := env * len(self._roles) + step.agent]:  # and so has acted
                            self._write_info(row, column, step.info)
                else:
                    self._start_game(env, None)
            except Exception as error:
                errors[env] = error
        self.running[0] = NO_ENV
        errors = self._bad_envs(row) | errors
        ended = [env for env, movers in self._movers.items() if not movers and env not in errors]
        for env in ended:
            self._note_ending(env)
        faults = self._rebuild(errors, row) if errors else []
        if not errors:
            self.retry.note_step()
        is_over = bytes(env in ended or env in errors for env in self._games)
        self.book.add_step(np.where(self.observed, self._rewards, np.nan), is_over, restarted)
        if LAST_REWARD in row:
            row[LAST_REWARD][:] = self._rewards
        rewards = self._shared_rewards() if self._teamwork.share else self._rewards
        self._end_row(row, idles=self._teamwork.lockstep)
        broken = [column for env in errors for column in range(len(self.observed))[self._columns(env)]]
        return Outcome(rewards, faults, broken)

    def _start(self, row: Arrays) -> None:
        self._begin_row(row)
        for env in range(len(self.envs)):
            self.retry.retrying(partial(self._build, env, row))
        self._refuse_bad_start(self._bad_envs(row))
        self._end_row(row, idles=True)

    def _decoded(self, actions: np.ndarray) -> dict[int, Any]:
        """The env's action for each column."""
        decoded: dict[int, Any] = {}
        for layout, columns in zip(self._layouts, self._columns_of_role, strict=True):
            own = layout.actions.one_by_one(actions[columns, : layout.actions.size])
            decoded |= zip(columns, own, strict=True)
        return decoded

    def _begin_row(self, row: Arrays) -> None:
        self._rows = [self.policy_map.view(role, row) for role in range(len(self._layouts))]
        self._rewards = np.zeros(len(self.observed))
        self._clear_info(row)
        self.observed[:] = row["final"][:] = row["terminated"][:] = False

    def _end_row(self, row: Arrays, idles: bool) -> None:
        row["episode_start"][:] = ~self._in_play
        if idles:
            row["final"] |= ~self.observed
            self.observed[:] = True
        np.copyto(self._in_play, ~row["final"], where=self.observed)

    def _columns(self, env: int) -> slice:
        return slice(env * len(self._roles), (env + 1) * len(self._roles))

    def _build(self, env: int, row: Arrays) -> None:
        self.running[0] = self.envs[env]
        self._built_at[env] = self.steps
        for name, blank in self._blank.items():
            row[name][self._columns(env)] = blank
        for earlier in self.instances[env : env + 1]:
            close_quietly(earlier)
        self.instances[env : env + 1] = [instance := self._prepared(self._make(), env)]
        self._games[env] = game_of(instance, self.policy_map.agents)
        self._start_game(env, self._next_seed(2**31))
        self.running[0] = NO_ENV

    def _start_game(self, env: int, seed: int | None) -> None:
        side, opponent = self._pair(self.envs[env])
        columns = self._columns(env)
        self.opponents[columns] = [0 if own == side else opponent for own in self.policy_map.sides]
        self._in_play[columns] = self._owed[columns] = 0
        self._last_infos[env] = []
        self._show(env, self._games[env].reset(seed))

    def _show(self, env: int, steps: list[AgentStep]) -> None:
        """Writes what those agents are shown into their columns."""
        self._movers[env] = []
        for agent, observation, info, reward, left, terminated in steps:
            column, role = env * len(self._roles) + agent, self._roles[agent]
            row = self._rows[role]
            if observation is not None or not left:
                self._layouts[role].write(row, column, observation, info)
            self.observed[column] = True
            self._rewards[column] = reward
            if left:
                row["final"][column] = True
                row["terminated"][column] = terminated or self._has_finite_horizon(env)
                self._last_infos[env].append(numbers_in(info))
            else:
                self._movers[env].append(agent)
            if self.steps == 1:
                self._refuse_unused_mask(self._layouts[role], info)
        if self.layout.global_parts:
            self._write_global_state(env)

    def _note_ending(self, env: int) -> None:
        """An episode's info has the mean of each number in its agents' last infos."""
        infos = self._last_infos[env]
        keys = list(dict.fromkeys(key for info in infos for key in info))
        means = [fmean(info[key] for info in infos if key in info) for key in keys]
        self.book.add_last_numbers(keys, means, env)
        for agent, opponent in enumerate(self.opponents[self._columns(env)].tolist()):
            if opponent:
                self.book.add_terms([OPPONENT], [opponent], env, agent)

    def _shared_rewards(self) -> np.ndarray:
        """An agent that waits for its turn is paid its share when it is next shown something."""
        shape = len(self.envs), -1
        kept, shared = self._teamwork.split(
            self._rewards.reshape(shape), self._in_play.reshape(shape), self._teammates
        )
        owed = self._owed + shared.ravel()
        self._owed = owed * ~self.observed
        return kept.ravel() + owed * self.observed

    def _write_global_state(self, env: int) -> None:
        game = self._games[env]
        state: Any = game.env.state() if self._has_state else game.observations()
        for part in self.layout.global_parts:
            absent = not self._has_state and state.get(part.path[0]) is None
            written = {stored.field: stored.blank[None] for stored in part.with_remainders}
            if not absent:
                write_part(written, 0, part, pick(state, part.path))
            for row in self._rows:
                for name, values in written.items():
                    row[name][self._columns(env)] = values

    def _bad_envs(self, row: Arrays) -> dict[int, Exception]:
        errors = self.policy_map.bad_values(row, self._rewards)
        return {column // len(self._roles): error for column, error in errors.items()}

    def _rebuild(self, errors: dict[int, Exception], row: Arrays) -> list[EnvFault]:
        ages = [self.steps - self._built_at[env] for env in errors]
        is_news = self._before_rebuilding(errors, ages)
        self.book.leave_out(list(errors))
        for env in errors:
            for values in (self.observed, self._rewards, row["final"], row["terminated"]):
                values[self._columns(env)] = 0
            self.retry.retrying(partial(self._build, env, row))
        self._refuse_bad_start(self._bad_envs(row))
        faults = zip(errors.items(), ages, strict=True)
        return [EnvFault(self.envs[env : env + 1], age, error) for (env, error), age in faults if is_news]
