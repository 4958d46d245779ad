"""Steps single Gymnasium envs in a loop."""

import logging
from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import gymnasium as gym
import numpy as np
from numpy import ndarray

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
from axiomrl.envs.spaces.layout import Arrays, Layout
from axiomrl.envs.spaces.observations import MASK_KEY
from axiomrl.envs.spaces.remainders import write_remainders
from axiomrl.errors import EnvError

log = logging.getLogger(__name__)

SCALARS = {int, bool, np.float64, np.float32}
GOLDEN_RATIO = 0.6180339887  # its multiples spread evenly over [0, 1), however many are taken


class LoopedEnvs(EnvBatch):
    """With `stagger`, one early episode of each env is cut short, at a different point for each.

    Envs of fixed length would otherwise run in lockstep, and each batch would see one phase of the task.
    The episode that is cut is the first where the env declares its length, and else the second.
    """

    def __init__(
        self,
        make: Callable[[], gym.Env],
        layout: Layout,
        envs: range,
        seeds: np.random.Generator,
        stagger: bool = False,
        running: memoryview | None = None,
    ) -> None:
        super().__init__(layout, envs, running)
        self._make, self._seeds = make, seeds
        self._ended: list[int] = []
        self._just_cut: list[int] = []
        self._returns = [0.0] * len(envs)
        self._terms: list[dict[str, float]] = [{} for _ in envs]
        self._episode_starts = [0] * len(envs)
        self._built_at = [0] * len(envs)
        self._unstaggered = set(range(len(envs)) if stagger else ())
        self._cuts: dict[int, list[tuple[int, int]]] = defaultdict(list)  # step: [(column, episode's start)]
        first = layout.observations[0]
        is_plain = not first.path and not layout.mask_source and first.remainders < 2
        self._plain_field = first.field if is_plain else None
        # A plain observation of this shape and dtype needs no further look.
        self._plain_shape = first.shape
        self._plain_dtype: np.dtype | None = None
        # If it has a remainder, it is gathered as float64, and then split for all envs at once.
        self._remainders = [part.field for part in first.with_remainders[1:]] if self._plain_field else []
        self._wide = np.zeros((len(envs), *first.shape)) if self._remainders else None

    def reset(self, rows: Arrays) -> Columns:
        for column in range(len(self.envs)):
            self.instances.append(self.patience.retrying(partial(self._build, column, rows)))
            spec = self.instances[column].spec
            if spec and spec.max_episode_steps:
                self._plan_cut(column, start=0, length=spec.max_episode_steps)
        self._refuse_bad_start(self.layout.bad_values(rows, []))
        return []

    def step(self, actions: np.ndarray, rows: Arrays) -> Outcome:
        # In plain Python where it can be: with few envs, each NumPy call costs as much as a simple env.
        self.steps += 1
        first_env, running, returns = self.envs.start, self.running, self._returns
        resetting, summed = set(self._ended), self.summed
        stored: Any = rows[self._plain_field] if self._plain_field else None
        plain = stored if self._wide is None else self._wide
        decoded, rewards = self.layout.actions.one_by_one(actions), [0.0] * len(returns)
        endings, errors, shape, dtype = [], {}, self._plain_shape, self._plain_dtype
        for column, env in enumerate(self.instances):
            running[0] = first_env + column
            try:
                if column in resetting:
                    observation, info = env.reset()
                    self._episode_starts[column], returns[column] = self.steps, 0.0
                    self._terms[column].clear()
                else:
                    observation, reward, terminated, truncated, info = env.step(decoded[column])
                    if type(reward) is not float:
                        reward = float(reward) if type(reward) in SCALARS else _as_reward(reward)
                    rewards[column] = reward
                    returns[column] += reward
                    if summed:
                        add_terms(self._terms[column], info, summed)
                    if terminated or truncated:
                        _check_flags(terminated, truncated)
                        endings.append((column, terminated, numbers_in(info) | self._terms[column]))
                if (
                    type(observation) is ndarray
                    and observation.dtype is dtype
                    and observation.shape == shape
                    and not (info and MASK_KEY in info)
                ):
                    plain[column] = observation
                else:
                    dtype = self._write(rows, column, observation, info)
            except Exception as error:
                errors[column] = error
        running[0] = NO_ENV
        if self._remainders:
            stored[...] = plain
            write_remainders(plain, stored, [rows[field] for field in self._remainders])

        errors = self.layout.bad_values(rows, rewards) | errors
        faults = self._rebuild(errors, rows, rewards) if errors else []
        if not errors and len(resetting) < len(returns):
            self.patience.note_step()
        self._ended, self._just_cut, ended_for_good, episodes = [], [], [], []
        for column, terminated, numbers in endings:
            if column not in errors:
                episodes.append(self._end_episode(column, numbers))
                ended_for_good += [column] if terminated else []
        for column, start in self._cuts.pop(self.steps, ()):
            if self._episode_starts[column] == start and column not in self._ended:
                self._ended.append(column)
                self._just_cut.append(column)
        return Outcome(rewards, self._ended, ended_for_good, episodes, faults, list(errors))

    def _write(self, rows: Arrays, column: int, observation: Any, info: Any) -> Any:
        """With every check. Returns the dtype that needs none from now on, if there is one."""
        self.layout.write(rows, column, observation, info)
        if self._wide is not None:
            self._wide[column] = rows[self._plain_field or ""][column]
            self._wide[column] += rows[self._remainders[0]][column]
        if self._plain_field and type(observation) is ndarray:
            stored = rows[self._plain_field].dtype
            if observation.dtype == stored or (stored.kind == "f" and observation.dtype.kind in "biuf"):
                self._plain_dtype = observation.dtype
        return self._plain_dtype

    def _build(self, column: int, rows: Arrays) -> gym.Env:
        self.running[0] = self.envs[column]
        env = self._prepared(self._make())
        try:
            self.layout.write(rows, column, *env.reset(seed=int(self._seeds.integers(2**31))))
        except BaseException:
            close_quietly(env)
            raise
        self.running[0] = NO_ENV
        self._episode_starts[column] = self._built_at[column] = self.steps
        self._returns[column], self._terms[column] = 0, {}
        return env

    def _end_episode(self, column: int, info: dict[str, float]) -> Episode:
        length = self.steps - self._episode_starts[column]
        self._ended.append(column)
        self._plan_cut(column, start=self.steps + 1, length=length)
        return Episode(self._returns[column], length, info, self.envs[column])

    def _plan_cut(self, column: int, start: int, length: int) -> None:
        if column in self._unstaggered:
            self._unstaggered.remove(column)
            if kept := int(length * (self.envs[column] * GOLDEN_RATIO % 1)):
                self._cuts[start + kept].append((column, start))

    def _rebuild(self, errors: dict[int, Exception], rows: Arrays, rewards: list[float]) -> list[EnvFault]:
        is_news = self._before_rebuilding(errors, [self.steps - self._built_at[column] for column in errors])
        uncuttable = {self.envs[column] for column in errors.keys() & self._just_cut}
        if uncuttable:
            _warn_of_early_reset(type(next(iter(errors.values()))).__name__)
            self._cuts.clear()
            self._unstaggered.clear()
        faults = []
        for column, error in errors.items():
            faults.append(
                EnvFault(self.envs[column : column + 1], self.steps - self._built_at[column], error)
            )
            rewards[column] = 0.0
            self.running[0] = self.envs[column]
            close_quietly(self.instances[column])
            self.instances[column] = self.patience.retrying(partial(self._build, column, rows))
        self._refuse_bad_start(self.layout.bad_values(rows, []))
        return [fault for fault in faults if is_news and fault.envs[0] not in uncuttable]


def _as_reward(reward: Any) -> float:
    try:
        return float(reward.item() if hasattr(reward, "item") else reward)
    except (TypeError, ValueError, RuntimeError):
        raise ValueError(f"the reward must be one number, not {reward!r}") from None


def _check_flags(*flags: Any) -> None:
    """A dict or a tuple of False would count as true."""
    for flag in flags:
        if isinstance(flag, dict | list | tuple | str):
            raise EnvError(f"terminated and truncated must be bools, not {flag!r}")


@cache
def _warn_of_early_reset(error: str) -> None:
    log.warning(
        "The env raised %s when it was reset early, so it was rebuilt and no more episodes are cut short. "
        "--no-stagger leaves that out from the start.",
        error,
    )
