"""Steps single Gymnasium envs in a loop."""

from collections import defaultdict
from collections.abc import Callable

import gymnasium as gym
import numpy as np

from axiomrl.envs.batch import (
    NO_ENV,
    Columns,
    EnvBatch,
    EnvFault,
    Episode,
    Outcome,
    close_quietly,
    numbers_in,
)
from axiomrl.envs.layout import Arrays, Layout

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
        self._returns = [0.0] * len(envs)
        self._episode_starts = [0] * len(envs)
        self._built_at = [0] * len(envs)
        self._unstaggered = set(range(len(envs)) if stagger else ())
        self._cuts: dict[int, list[tuple[int, int]]] = defaultdict(list)  # step: [(column, episode's start)]
        first = layout.observations[0]
        self._plain_field = first.field if not first.path and not layout.mask_source else None

    def reset(self, rows: Arrays) -> Columns:
        for column in range(len(self.envs)):
            self.instances.append(self._build(column, rows))
            spec = self.instances[column].spec
            if spec and spec.max_episode_steps:
                self._plan_cut(column, start=0, length=spec.max_episode_steps)
        self._refuse_bad_start(self.layout.bad_values(rows, []))
        return []

    def step(self, actions: np.ndarray, rows: Arrays) -> Outcome:
        # In plain Python where it can be: with few envs, each NumPy call costs as much as a simple env.
        self.steps += 1
        first_env, running, returns = self.envs.start, self.running, self._returns
        resetting = set(self._ended)
        plain = rows[self._plain_field] if self._plain_field else None
        decoded, rewards = self.layout.actions.one_by_one(actions), [0.0] * len(returns)
        endings, errors = [], {}
        for column, env in enumerate(self.instances):
            running[0] = first_env + column
            try:
                if column in resetting:
                    observation, info = env.reset()
                    self._episode_starts[column], returns[column] = self.steps, 0.0
                else:
                    observation, reward, terminated, truncated, info = env.step(decoded[column])
                    if type(reward) is not float:
                        reward = float(reward.item() if hasattr(reward, "item") else reward)
                    rewards[column] = reward
                    returns[column] += reward
                    if terminated or truncated:
                        endings.append((column, terminated, numbers_in(info)))
                if plain is None:
                    self.layout.write(rows, column, observation, info)
                else:
                    plain[column] = observation
            except Exception as error:
                errors[column] = error
        running[0] = NO_ENV

        errors = self.layout.bad_values(rows, rewards) | errors
        faults = self._rebuild(errors, rows, rewards) if errors else []
        self._ended, ended_for_good, episodes = [], [], []
        for column, terminated, numbers in endings:
            if column not in errors:
                episodes.append(self._end_episode(column, numbers))
                ended_for_good += [column] if terminated else []
        for column, start in self._cuts.pop(self.steps, ()):
            if self._episode_starts[column] == start and column not in self._ended:
                self._ended.append(column)
        return Outcome(rewards, self._ended, ended_for_good, episodes, faults, list(errors))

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
        self._returns[column] = 0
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
        faults = []
        for column, error in errors.items():
            faults.append(
                EnvFault(self.envs[column : column + 1], self.steps - self._built_at[column], error)
            )
            rewards[column] = 0.0
            self.running[0] = self.envs[column]
            close_quietly(self.instances[column])
            self.instances[column] = self._build(column, rows)
        self._refuse_bad_start(self.layout.bad_values(rows, []))
        return faults
