"""Steps single Gymnasium envs in a loop."""

import logging
from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import gymnasium as gym
import numpy as np
from numpy import ndarray

from axiomrl.envs.adapters.batch import NO_ENV, EnvBatch, EnvFault, Outcome, clear_flags, close_quietly
from axiomrl.envs.adapters.infos import numbers_in
from axiomrl.envs.spaces.layout import LARGEST_FLOAT32, Arrays, surely_finite
from axiomrl.envs.spaces.observations import LAST_REWARD, MASK_KEY, write_remainders
from axiomrl.envs.spaces.policy_map import PolicyMap
from axiomrl.errors import EnvError

log = logging.getLogger(__name__)

SCALARS = {int, bool, np.float64, np.float32}
GOLDEN_RATIO = 0.6180339887  # its multiples spread evenly over [0, 1), however many are taken


class LoopedEnvs(EnvBatch):
    """Steps a list of envs. With `stagger`, one early episode of each env is cut at a different point.

    Envs of fixed length would otherwise run in lockstep, and each batch would see one phase of the task.
    The episode that is cut is the first where the env declares its length, and else the second.
    """

    def __init__(
        self,
        make: Callable[[], gym.Env],
        stagger: bool,
        policy_map: PolicyMap,
        envs: range,
        seeds: np.random.Generator,
    ) -> None:
        super().__init__(policy_map, envs, seeds)
        layout = self.layout
        self._make = make
        self._ended: set[int] = set()  # by the latest step, so the next one resets them
        self._just_cut: list[int] = []
        self._episode_starts = [0] * len(envs)
        self._built_at = [0] * len(envs)
        self._unstaggered = set(range(len(envs)) if stagger else ())
        self._to_cut: set[int] = set()  # columns whose present episode is cut if it lasts long enough
        self._cuts: dict[int, list[tuple[int, int]]] = defaultdict(list)  # step: [(column, episode's start)]
        first = layout.observations[0]
        self._plain_field = layout.plain_field
        self._has_plain_floats = bool(self._plain_field) and first.dtype == "float32"
        self._has_worked = False  # in the latest step
        # A plain observation of this shape and dtype needs no further look.
        self._plain_shape = first.shape
        self._plain_dtype: np.dtype | None = None
        # If it has a remainder, it is gathered as float64, and then split for all envs at once.
        self._remainders = [part.field for part in first.with_remainders[1:]] if self._plain_field else []
        self._wide = np.zeros((len(envs), *first.shape)) if self._remainders else None

    def step(self, actions: np.ndarray, row: Arrays) -> Outcome:
        # In plain Python where it can be: with few envs, each NumPy call costs as much as a simple env.
        self.steps += 1
        first_env, running, resetting = self.envs.start, self.running, self._ended
        if reads_info := self.summed or self.info_keys:
            self._clear_info(row)
        stored: Any = row[self._plain_field] if self._plain_field else None
        plain = stored if self._wide is None else self._wide
        shape, dtype = self._plain_shape, self._plain_dtype
        decoded = self.layout.actions.one_by_one(actions)
        rewards = [0.0] * len(decoded)
        endings: dict[int, bool] = {}  # whether each terminated
        errors: dict[int, Exception] = {}
        for column, env in enumerate(self.instances):
            running[0] = first_env + column
            try:
                if column in resetting:
                    observation, info = env.reset()
                    self._episode_starts[column] = self.steps
                else:
                    observation, reward, terminated, truncated, info = env.step(decoded[column])
                    if type(reward) is not float:
                        reward = float(reward) if type(reward) in SCALARS else _as_reward(reward)
                    rewards[column] = reward
                    if reads_info:
                        self._add_terms(info, column)
                        self._write_info(row, column, info)
                    if terminated or truncated:
                        _check_flags(terminated, truncated)
                        endings[column] = bool(terminated) or self._has_finite_horizon(column)
                        if numbers := numbers_in(info):
                            self.book.add_last_numbers(list(numbers), list(numbers.values()), column)
                if (
                    type(observation) is ndarray
                    and observation.dtype is dtype
                    and observation.shape == shape
                    and not (info and MASK_KEY in info)
                ):
                    plain[column] = observation
                else:
                    dtype = self._write(row, column, observation, info)
            except Exception as error:
                errors[column] = error
        running[0] = NO_ENV
        if self._remainders:
            stored[...] = plain
            write_remainders(plain, stored, [row[field] for field in self._remainders])
        if self.clears_flags:
            clear_flags(row)
        is_sound = self._has_plain_floats and surely_finite(stored) and abs(sum(rewards)) < LARGEST_FLOAT32
        faults: list[EnvFault] = []
        if errors or not (is_sound and self._has_worked):
            if self.steps == 1 and not errors:
                self._refuse_unused_mask(self.layout, info)
            errors = self.layout.bad_values(row, rewards) | errors
            faults = self._rebuild(errors, row, rewards) if errors else []
            self._has_worked = not errors and len(resetting) < len(rewards)
            if self._has_worked:
                self.retry.note_step()
        if LAST_REWARD in row:
            row[LAST_REWARD][:] = rewards
        if not (resetting or endings or errors or self.steps in self._cuts):
            self.book.add_step(rewards, self._no_envs, self._no_envs)
            return Outcome(rewards)
        self._end_step(row, rewards, endings, list(errors))
        return Outcome(rewards, faults, list(errors))

    def _start(self, row: Arrays) -> None:
        for column in range(len(self.envs)):
            self.instances.append(self.retry.retrying(partial(self._build, column, row)))
            spec = self.instances[column].spec
            if spec and spec.max_episode_steps:
                self._plan_cut(column, start=0, length=spec.max_episode_steps)
        self._refuse_bad_start(self.layout.bad_values(row, []))

    def _end_step(
        self, row: Arrays, rewards: list[float], endings: dict[int, bool], broken: list[int]
    ) -> None:
        """Cuts the episodes that are due, flags the row, and enters the step in the book."""
        first, final, terminated = row["episode_start"], row["final"], row["terminated"]
        for column in self._ended:
            first[column] = True
        self._ended = set()
        self._just_cut = []
        # An episode that ends before its cut is left out too, or only short ones would count.
        spared = [column for column in endings if column in self._to_cut] if self._to_cut else []
        self._to_cut.difference_update(spared)
        for column, has_terminated in endings.items():
            if column not in broken:
                self._ended.add(column)
                final[column], terminated[column] = True, has_terminated
                self._plan_cut(column, start=self.steps + 1, length=self.steps - self._episode_starts[column])
        for column, start in self._cuts.pop(self.steps, ()):
            if self._episode_starts[column] == start and column not in self._ended:
                self._ended.add(column)
                self._just_cut.append(column)
                self._to_cut.discard(column)
                final[column] = True
        ended, idle = bytearray(final.tobytes()), first.tobytes()
        for column in broken:
            first[column] = ended[column] = True
        if broken or self._just_cut or spared:
            self.book.leave_out(broken + self._just_cut + spared)
        self.book.add_step(rewards, ended, idle)

    def _write(self, rows: Arrays, column: int, observation: Any, info: Any) -> Any:
        """Writes an observation with every check. Returns any dtype that may skip them from now on."""
        self.layout.write(rows, column, observation, info)
        if self._wide is not None:
            self._wide[column] = rows[self._plain_field][column]
            self._wide[column] += rows[self._remainders[0]][column]
        if self._plain_field and type(observation) is ndarray:
            stored = rows[self._plain_field].dtype
            if observation.dtype == stored or (stored.kind == "f" and observation.dtype.kind in "biuf"):
                self._plain_dtype = observation.dtype
        return self._plain_dtype

    def _build(self, column: int, rows: Arrays) -> gym.Env:
        self.running[0] = self.envs[column]
        env = self._prepared(self._make(), column)
        try:
            self.layout.write(rows, column, *env.reset(seed=self._next_seed(2**31)))
        except BaseException:
            close_quietly(env)
            raise
        self.running[0] = NO_ENV
        self._episode_starts[column] = self._built_at[column] = self.steps
        return env

    def _plan_cut(self, column: int, start: int, length: int) -> None:
        if column in self._unstaggered:
            self._unstaggered.remove(column)
            if kept := int(length * (self.envs[column] * GOLDEN_RATIO % 1)):
                self._cuts[start + kept].append((column, start))
                self._to_cut.add(column)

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
            self.instances[column] = self.retry.retrying(partial(self._build, column, rows))
        self._refuse_bad_start(self.layout.bad_values(rows, []))
        return [fault for fault in faults if is_news and fault.envs[0] not in uncuttable]


def _as_reward(reward: Any) -> float:
    try:
        return float(reward.item() if hasattr(reward, "item") else reward)
    except (TypeError, ValueError, RuntimeError):
        raise ValueError(f"the reward must be one number, not {reward!r}") from None


def _check_flags(*flags: Any) -> None:
    """Refuses a container as a flag, since even a dict or a tuple of False is true."""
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
