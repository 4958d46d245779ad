"""Steps a Gymnasium vector env."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from axiomrl.envs.adapters.batch import (
    ALL_ENVS,
    NO_ENV,
    Columns,
    EnvBatch,
    EnvFault,
    Episode,
    Outcome,
)
from axiomrl.envs.adapters.infos import batched_terms, info_of, numbers_in
from axiomrl.envs.spaces.layout import Arrays, Layout, as_numpy
from axiomrl.envs.spaces.nests import as_tensors_like, pick
from axiomrl.errors import EnvError

EVERY = slice(None)


class VectorEnvs(EnvBatch):
    """For next-step autoreset, which is already the engine's convention."""

    def __init__(
        self,
        make: Callable[[int], VectorEnv],
        layout: Layout,
        envs: range,
        seeds: np.random.Generator,
        running: memoryview | None = None,
    ) -> None:
        super().__init__(layout, envs, running)
        self._make, self._seeds = make, seeds
        self._env: Any = None
        self._returns = np.zeros(len(envs))
        self._episode_starts = np.zeros(len(envs), np.int64)

    def reset(self, rows: Arrays) -> Columns:
        idle = self.patience.retrying(partial(self._build, rows))
        self._refuse_bad_start(self.layout.bad_values(rows, []))
        return idle

    def _build(self, rows: Arrays) -> Columns:
        self.running[0] = ALL_ENVS
        self.close()
        self.instances = []
        seed = int(self._seeds.integers(2**30))
        self._env = self._prepared(self._make(seed))
        self.instances = [self._env]
        observation, info = self._env.reset(seed=seed)
        self.running[0] = NO_ENV
        self._first_observed = pick(observation, self.layout.observations[0].path)
        self._terms: dict[str, np.ndarray] = defaultdict(partial(np.zeros, len(self.envs)))
        self.steps = self._returns[:] = self._episode_starts[:] = 0
        return self._write_first(rows, observation, info)

    def step(self, actions: np.ndarray, rows: Arrays) -> Outcome:
        self.steps += 1
        culprits = self.envs
        try:
            self.running[0] = ALL_ENVS
            outcome = self._advance(actions, rows)
            self.running[0] = NO_ENV
            for column, error in self.layout.bad_values(rows, outcome.reward).items():
                culprits = self.envs[column % len(self.envs) :][:1]
                raise error
        except Exception as error:
            # A vector env is one object, so all of its episodes are lost with it.
            faults = [EnvFault(culprits, self.steps, error)] * self._before_rebuilding(
                {0: error}, [self.steps]
            )
            columns = np.arange(len(self.envs) * self.columns_per_env)
            return Outcome(np.zeros(len(columns)), self.reset(rows), [], [], faults, broken=columns)
        self.patience.note_step()
        return outcome

    def _write_first(self, rows: Arrays, observation: Any, info: Mapping[str, Any]) -> Columns:
        self.layout.write(rows, EVERY, observation, info)
        return []

    def _advance(self, actions: np.ndarray, rows: Arrays) -> Outcome:
        observation, reward, ended, terminated, info = self._step_env(actions)
        self.layout.write(rows, EVERY, observation, info)
        return Outcome(reward, ended, terminated, self._end_episodes(ended, info, self.steps + 1), [], [])

    def _step_env(
        self, actions: np.ndarray
    ) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        """The observation, the rewards, the envs that ended, those of them that terminated, and the info."""
        action = as_tensors_like(self.layout.actions.batched(actions), self._first_observed)
        observation, *results, info = self._env.step(action)
        flags = (
            np.full(len(self.envs), each) if isinstance(each, bool | np.bool_) else each
            for each in results[1:]
        )
        reward, terminated, truncated = (
            np.asarray(as_numpy(each)).reshape(-1) for each in (results[0], *flags)
        )
        for name, values in {"the reward": reward, "terminated": terminated, "truncated": truncated}.items():
            if len(values) != len(self.envs):
                raise EnvError(f"{name} has {len(values)} values, but there are {len(self.envs)} envs")
        self._returns += reward
        if self.summed:
            self._add_terms(info, np.logical_or(terminated, truncated))
        return (
            observation,
            reward,
            np.logical_or(terminated, truncated).nonzero()[0],
            terminated.nonzero()[0],
            info,
        )

    def _add_terms(self, info: Mapping[str, Any], ended: np.ndarray) -> None:
        counts = self._episode_starts != self.steps  # a step that only resets is no step of an episode
        if isinstance(final_info := info.get("final_info"), Mapping):
            counts &= ~ended
            for name, terms in batched_terms(final_info, self.summed):
                self._terms[name] += terms * ended
        for name, terms in batched_terms(info, self.summed):
            self._terms[name] += terms * counts

    def _take_terms(self, index: int) -> dict[str, float]:
        totals = {}
        for name, terms in self._terms.items():
            totals[name], terms[index] = float(terms[index]), 0
        return totals

    def _end_episodes(self, ended: np.ndarray, info: Mapping[str, Any], next_start: int) -> list[Episode]:
        if not len(ended):
            return []
        returns, lengths = self._returns[ended].tolist(), (self.steps - self._episode_starts[ended]).tolist()
        self._returns[ended], self._episode_starts[ended] = 0, next_start
        return [
            Episode(
                episode_return,
                length,
                (numbers_in(info_of(info, index)) if info else {}) | self._take_terms(index),
                self.envs[index],
            )
            for index, episode_return, length in zip(ended.tolist(), returns, lengths, strict=True)
        ]
