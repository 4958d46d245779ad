"""Steps a Gymnasium vector env whose autoreset is same-step or disabled."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import SyncVectorEnv

from axiomrl.envs.adapters.autoreset import final_observations, is_one_per_env
from axiomrl.envs.adapters.batch import (
    Columns,
    Outcome,
)
from axiomrl.envs.adapters.vector import EVERY, VectorEnvs
from axiomrl.envs.spaces.layout import Arrays, as_numpy, write_part
from axiomrl.envs.spaces.nests import pick


class SameStepVectorEnvs(VectorEnvs):
    """In these modes one step gives both a final and a first observation.

    Each needs a row, and a vector env cannot pause one env to make room. So env i has two columns, i and
    i + N, and its episodes alternate between them while the other idles.
    """

    columns_per_env = 2

    def _write_first(self, rows: Arrays, observation: Any, info: Mapping[str, Any]) -> Columns:
        if isinstance(inner := getattr(self._env, "unwrapped", None), SyncVectorEnv):
            inner.envs = [_CopiesFinalObservation(env) for env in inner.envs]
        self._active = np.arange(len(self.envs))
        self._observed = self.layout.empty_rows(len(self.envs))
        self.layout.write(self._observed, EVERY, observation, info)
        return self._spread(rows)

    def _advance(self, actions: np.ndarray, rows: Arrays) -> Outcome:
        acted, count = self._active.copy(), len(self.envs)
        observation, reward, ended, terminated, info = self._step_env(actions[acted])
        self.layout.write(self._observed, EVERY, observation, info)
        episodes = self._end_episodes(ended, info.get("final_info", info), self.steps)
        last = {name: array[ended] for name, array in self._observed.items()}
        if len(ended):
            self._end(ended, len(ended) > len(terminated), info, last)

        self._active[ended] = (acted[ended] + count) % (2 * count)
        idle, rewards = self._spread(rows), np.zeros(2 * count)
        for name, array in last.items():
            rows[name][acted[ended]] = array
        rewards[acted] = reward
        return Outcome(rewards, idle, acted[terminated], episodes, [], [])

    def _end(self, ended: np.ndarray, any_truncated: bool, info: Mapping[str, Any], last: Arrays) -> None:
        """Leaves the final observations of those envs in `last`, and their first ones in `_observed`."""
        if (finals := final_observations(info)) is not None:
            self._read_final_observations(finals, ended, last)
        elif any_truncated:  # after a true end, the final observation is never looked at
            raise KeyError('a same-step vector env must give info["final_obs"] when it truncates')

    def _read_final_observations(self, finals: Any, ended: np.ndarray, last: Arrays) -> None:
        one_per_env = is_one_per_env(finals)
        for part in self.layout.observations:
            if one_per_env:
                values = [as_numpy(pick(finals[index], part.path)) for index in ended]
            else:
                values = as_numpy(pick(finals, part.path))[ended]
            write_part(last, EVERY, part, values, f"the final {part.field}")

    def _spread(self, rows: Arrays) -> np.ndarray:
        """Writes each env's observation to both of its columns. Returns the idle columns."""
        count = len(self.envs)
        for name, array in self._observed.items():
            rows[name][:count] = rows[name][count:] = array
        return (self._active + count) % (2 * count)


class ManualResetVectorEnvs(SameStepVectorEnvs):
    """For disabled autoreset: the envs that end are reset at once, so the rest is as with same-step."""

    def _end(self, ended: np.ndarray, any_truncated: bool, info: Mapping[str, Any], last: Arrays) -> None:
        fresh, mask = self.layout.empty_rows(len(self.envs)), np.isin(range(len(self.envs)), ended)
        self.layout.write(fresh, EVERY, *self._env.reset(options={"reset_mask": mask}))
        for name, array in fresh.items():
            self._observed[name][ended] = array[ended]


class _CopiesFinalObservation(gym.Wrapper[Any, Any, Any, Any]):
    """SyncVectorEnv does not, so the reset of an env that reuses its array would overwrite it."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)  # the vector env may reach into its envs

    def set_wrapper_attr(self, name: str, value: Any, **options: Any) -> Any:
        return self.env.set_wrapper_attr(name, value, **options)  # since this one seems to have them all

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return deepcopy(observation) if truncated else observation, reward, terminated, truncated, info
