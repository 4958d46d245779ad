"""Steps a Gymnasium vector env, in any of the three autoreset modes."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from numpy import ndarray

from axiomrl.envs.adapters.autoreset import (
    CHECKED_STEPS,
    NO_FINAL_OBS,
    NOT_NEXT_STEP,
    PAID_RESET,
    final_observations,
    protect_final_observations,
    resets_must_pay_nothing,
)
from axiomrl.envs.adapters.batch import (
    ALL_ENVS,
    LISTED_INFO,
    NO_ENV,
    EnvBatch,
    EnvFault,
    Outcome,
    clear_flags,
    final_values,
)
from axiomrl.envs.adapters.episodes import EVERY
from axiomrl.envs.adapters.infos import (
    batched_numbers,
    info_field,
    last_info_in,
    missing_number,
    summed_terms,
)
from axiomrl.envs.adapters.task_names import has_task_attribute, tasks_in_attribute, tasks_in_info
from axiomrl.envs.spaces.layout import LARGEST_FLOAT32, Arrays, surely_finite
from axiomrl.envs.spaces.nests import as_numpy, as_tensors_like, is_tensor, library_of, pick
from axiomrl.envs.spaces.observations import LAST_REWARD, MASK_KEY
from axiomrl.envs.spaces.policy_map import PolicyMap
from axiomrl.errors import EnvError, SettingsError

FIXED_SIZE = (
    "the vector env was asked for {asked} envs, and has {size}. It must have as many as it is asked for, or "
    "else the same number every time."
)
FEW_ENVS = 64  # with more envs than this, the fast path of `_take_quiet_step` gains nothing
EVENTFUL_KEYS = frozenset([MASK_KEY, "final_obs", "final_observation"])  # these rule the fast path out


class VectorEnvs(EnvBatch):
    """Writes a vector env's steps into rows of NumPy arrays. `make` builds the env from a seed.

    `SimulatorEnvs` takes the same steps with tensors. It overrides the methods from `_note_infos` on.
    """

    def __init__(
        self,
        make: Callable[[int], Any],
        autoreset: AutoresetMode,
        policy_map: PolicyMap,
        envs: range,
        seeds: np.random.Generator,
    ) -> None:
        super().__init__(policy_map, envs, seeds)
        self.resets_in_step = autoreset is not AutoresetMode.NEXT_STEP
        self._make = make
        self._autoreset = autoreset
        self._has_stepped = False
        self._resets_pay_nothing = False
        # The dtypes and shapes of an observation and a reward that passed every check, in a step that
        # ended no episode. None after any other step.
        self._checked_form: tuple[Any, ...] | None = None
        self._plain_field = self.layout.plain_field
        self._given_keys: list[str] = []  # the keys of the numbers in the latest step's info

    def step(self, actions: Any, row: Arrays) -> Outcome:
        self.steps += 1
        culprits = self.envs
        try:
            self.running[0] = ALL_ENVS
            results = self.instances[0].step(self._env_action(actions))
            if self._checked_form and (rewards := self._take_quiet_step(row, results)):
                self.running[0] = NO_ENV
                return Outcome(rewards)
            self._checked_form = None
            reward, ended = self._take_step(row, results)
            self.running[0] = NO_ENV
            for place, error in self._bad_values(row, reward).items():
                culprits = self.envs[place : place + 1]
                raise error
        except Exception as error:
            return self._rebuild(row, EnvFault(culprits, self.steps, error))
        self.retry.note_step()
        self._end_step(reward, ended)
        if len(self.envs) <= FEW_ENVS and ended.tobytes() == self._no_envs:
            self._checked_form = self._plain_form(row, results[0], results[1])
        return Outcome(reward)

    def _take_quiet_step(self, row: Arrays, results: Any) -> list[float] | None:
        """The fast path for a step that ends no episode, and has the last step's dtypes and shapes.

        Returns the rewards, or None if the step needs `_take_step`.
        """
        observation, reward, terminated, truncated, info = results
        if not (
            type(observation) is type(reward) is type(terminated) is type(truncated) is ndarray
            and (observation.dtype, observation.shape, reward.dtype, reward.shape) == self._checked_form
            and terminated.tobytes() == truncated.tobytes() == self._no_envs
            and terminated.size == truncated.size == reward.size
            and type(info) is dict
            and (not info or EVENTFUL_KEYS.isdisjoint(info))
        ):
            return None
        stored, rewards = row[self._plain_field], reward.tolist()
        stored[...] = observation
        if not (abs(sum(rewards)) < LARGEST_FLOAT32 and (stored.itemsize == 1 or surely_finite(stored))):
            return None
        if self.clears_flags:
            clear_flags(row)
        if LAST_REWARD in row:
            row[LAST_REWARD][:] = reward
        self.book.add_step(rewards, self._no_envs, self._no_envs)
        return rewards

    def _plain_form(self, row: Arrays, observation: Any, reward: Any) -> tuple[Any, ...] | None:
        """Returns the dtypes and shapes of a step's results, if such results can take the fast path."""
        part = self.layout.observations[0]
        reads_info = self.summed or self.info_keys
        if not self._plain_field or part.remainders or part.sizes or part.id_range or reads_info:
            return None
        if not (type(observation) is type(reward) is ndarray and reward.dtype.kind in "iuf"):
            return None
        form = observation.dtype, observation.shape, reward.dtype, reward.shape
        stored = row[self._plain_field]
        return form if form == (stored.dtype, stored.shape, reward.dtype, stored.shape[:1]) else None

    def _start(self, row: Arrays) -> None:
        self.retry.retrying(partial(self._build, row))
        self._refuse_bad_start(self.layout.bad_values(row, []))

    def _build(self, row: Arrays) -> None:
        self.running[0] = ALL_ENVS
        self.close()
        self.instances = []
        seed = self._next_seed(2**30)
        self.instances = [env := self._prepared(self._make(seed))]
        refuse_other_size(env, len(self.envs))
        if self.resets_in_step:
            protect_final_observations(env)
        self._reset(row, seed)
        self.running[0] = NO_ENV
        self.steps = 0

    def _reset(self, row: Arrays, seed: int) -> None:
        self._resets_pay_nothing = resets_must_pay_nothing(self.instances[0])
        observation, info = self.instances[0].reset(seed=seed)
        agent = list(self.policy_map.agents)[:1]
        self._first_observed = pick(observation, (*agent, *self.layout.observations[0].path))
        self._takes_tensors = is_tensor(self._first_observed)
        self._checked_form = None
        self._write(row, observation, info)
        self._none = self._as_flags(False, "")
        self._ended = self._none  # by the latest step
        self._has_task_attribute = has_task_attribute(self.instances[0])
        self._note_first_tasks(info, ~self._none)

    def _rebuild(self, row: Arrays, fault: EnvFault) -> Outcome:
        """A vector env is one object, so all of its episodes are lost with it."""
        is_news = self._before_rebuilding({0: fault.error}, [self.steps])
        every, reward = list(range(len(self.envs))), np.zeros(len(self.envs))
        self.book.leave_out(every)
        self.book.add_step(reward, ~self._none, self._none)
        for name, values in self.start().items():
            row[name][:] = values
        return Outcome(reward, [fault] * is_news, every)

    def _take_step(self, row: Arrays, results: Any) -> tuple[Any, Any]:
        """Writes what the env's step gave. Returns each column's reward, and flags the envs that ended."""
        observation, reward, terminated, truncated, info = results
        reward = self._as_rewards(reward)
        if LAST_REWARD in row:
            row[LAST_REWARD][:] = reward
        terminated = self._as_flags(terminated, "terminated")
        ended = terminated | self._as_flags(truncated, "truncated")
        if self.finite_horizon:
            terminated = ended
        if isinstance(info, list):
            raise EnvError(f"step() {LISTED_INFO}")
        if not self._has_stepped:
            self._has_stepped = True
            self._refuse_unused_mask(self.layout, info, len(self.envs))
        if info:
            self._note_infos(info, ended)
        if self.info_keys:
            self._write_infos(row, self._of_this_step(info, ended))
        self._note_tasks(info, ended)
        first, final = (ended, self._none) if self.resets_in_step else (self._ended, ended)
        self._write_flags(row, first, final, terminated)
        self._write(row, observation, info)
        if self._autoreset is AutoresetMode.DISABLED:
            self._reset_those_that_ended(row, ended)
        elif self.resets_in_step:
            self._write_finals(row, observation, info, ended, terminated)
        elif info and final_observations(info) is not None:
            raise EnvError(f"the env gives final observations in its info, {NOT_NEXT_STEP}")
        return reward, ended

    def _end_step(self, reward: Any, ended: Any) -> None:
        self.book.add_step(reward, ended, self._none if self.resets_in_step else self._ended)
        self._ended = ended

    def _bad_values(self, rows: dict[str, Any], rewards: Any) -> dict[int, Exception]:
        errors = self.policy_map.bad_values(rows, rewards)
        for key in self.info_keys:
            if not np.isfinite(as_numpy(rows[info_field(key)])).all():
                raise missing_number(key, self._given_keys)
        is_checked = not self.resets_in_step and self.steps <= CHECKED_STEPS
        if is_checked and (rows["episode_start"] & rows["final"]).any():
            raise EnvError(f"the env ended an episode in two steps running, {NOT_NEXT_STEP}")
        if is_checked and self._resets_pay_nothing and not errors and rewards[rows["episode_start"]].any():
            raise EnvError(PAID_RESET)
        if self.resets_in_step and len(ended := np.flatnonzero(as_numpy(rows["episode_start"]))):
            finals = {name: values[ended] for name, values in final_values(rows).items()}
            errors |= {int(ended[at]): error for at, error in self.policy_map.bad_values(finals, []).items()}
        return errors

    def _reset_those_that_ended(self, row: Arrays, ended: Any) -> None:
        """The host must know which envs ended, so on a GPU this mode waits for the device at each step."""
        if (mask := as_numpy(ended).copy()).any():
            finals, going_on = keep_as_final(row), ~self._by_column(ended)
            observation, info = self.instances[0].reset(options={"reset_mask": mask})
            self._write(row, observation, info)
            self._note_first_tasks(info, mask, later=True)
            for name, values in finals.items():
                row[name][going_on] = values[going_on]

    def _write_given_finals(self, row: Arrays, observation: Any, info: Mapping[str, Any]) -> None:
        """Writes the final observations in the info. They get this step's mask if they come with none."""
        finals, given = final_values(row), final_observations(info)
        is_listed = isinstance(given, list) or str(getattr(given, "dtype", "")) == "object"
        self._write(finals, observation if is_listed else given, {**info, **last_info_in(info)})
        for env, final in enumerate(given if is_listed else ()):
            if final is not None:
                self._write_one(finals, env, final)

    def _note_infos(self, info: Mapping[str, Any], ended: Any) -> None:
        if not (self.summed or self._may_have_ended(ended)):
            return
        for names, values in self._stacks(self._per_env(last_info_in(info))):
            self.book.add_last_numbers(names, values)
        terms = summed_terms(self._of_this_step(info, ended), self.summed) if self.summed else {}
        for names, values in self._stacks(terms):
            self.book.add_terms(names, values)

    def _of_this_step(self, info: Mapping[str, Any], ended: Any) -> dict[str, Any]:
        """Returns the numbers of this step's info. A same-step env has an ended episode's in `final_info`."""
        going_on, last_info = self._per_env(info), last_info_in(info)
        if last_info is info:
            return going_on
        last = self._per_env(last_info)
        return {
            name: library_of(ended).where(ended, last.get(name, np.nan), going_on.get(name, np.nan))
            for name in going_on | last
        }

    def _write_infos(self, row: Arrays, numbers: dict[str, Any]) -> None:
        """A missing number becomes NaN, which `_bad_values` finds. An env's agents share its number."""
        self._given_keys = list(numbers)
        is_reset = self._none if self.resets_in_step else self._ended
        for key in self.info_keys:
            values = library_of(is_reset).where(is_reset, 0.0, numbers.get(key, np.nan))
            row[info_field(key)][:] = self._by_column(values)

    def _note_tasks(self, info: Mapping[str, Any], ended: Any) -> None:
        """An episode is of the task that its last info names, or else of the one that it began with."""
        if not self.resets_in_step and self._ended.any():
            self._note_first_tasks(info, self._ended)
        if ended.any():
            last_info = last_info_in(info)
            for env, task in tasks_in_info(last_info, ended).items():
                self.book.set_task(env, task)
            if self._autoreset is AutoresetMode.SAME_STEP:
                self._note_first_tasks(info, ended, later=True)

    def _note_first_tasks(self, info: Mapping[str, Any], envs: Any, later: bool = False) -> None:
        """Takes the info of a reset of the flagged envs."""
        tasks = tasks_in_attribute(self.instances[0], envs) if self._has_task_attribute else {}
        for env, task in (tasks | tasks_in_info(info, envs)).items():
            self.book.set_task(env, task, later)

    def _per_env(self, info: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the info's numbers that have a value for each env, with NaN where an env gave none."""
        return {
            name: np.where(True if given is None else as_numpy(given), np.ravel(as_numpy(values)), np.nan)
            for name, values, given in batched_numbers(info)
            if np.shape(values)[:1] == (len(self.envs),)
        }

    def _stacks(self, numbers: dict[str, Any]) -> Iterable[tuple[list[str], Any]]:
        """Returns the numbers as pairs of names and values, in arrays that the env cannot overwrite."""
        return [(list(numbers), list(numbers.values()))] if numbers else []

    def _may_have_ended(self, ended: Any) -> bool:
        return ended.any()

    def _write_finals(
        self, row: Arrays, observation: Any, info: Mapping[str, Any], ended: Any, terminated: Any
    ) -> None:
        if not ended.any():
            return
        if final_observations(info) is not None:
            self._write_given_finals(row, observation, info)
        elif (ended & ~terminated).any():
            raise KeyError(NO_FINAL_OBS)
        else:  # after a true end, the final observation is never looked at
            keep_as_final(row)

    def _write(self, row: Arrays, observation: Any, info: Mapping[str, Any]) -> None:
        self.layout.write(row, EVERY, observation, info)

    def _write_one(self, row: Arrays, env: int, observation: Any) -> None:
        self.layout.write_observation(row, env, observation)

    def _env_action(self, actions: Any) -> Any:
        batched = self.layout.actions.batched(actions)
        return as_tensors_like(batched, self._first_observed) if self._takes_tensors else batched

    def _as_rewards(self, reward: Any) -> Any:
        return self._one_per_env(reward, float, "the reward")

    def _as_flags(self, flags: Any, name: str) -> Any:
        """One plain flag stands for all envs."""
        is_plain = isinstance(flags, bool | np.bool_)
        return np.full(len(self.envs), flags) if is_plain else self._one_per_env(flags, bool, name)

    def _one_per_env(self, values: Any, dtype: type, name: str) -> np.ndarray:
        copy: np.ndarray = np.array(as_numpy(values), dtype).reshape(-1)
        if len(copy) != len(self.envs):
            raise EnvError(f"{name} has {len(copy)} values, but there are {len(self.envs)} envs")
        return copy

    def _write_flags(self, row: Arrays, *flags: Any) -> None:
        row["episode_start"][:], row["final"][:], row["terminated"][:] = flags

    def _by_column(self, flags: Any) -> Any:
        """Repeats each env's flag for its agents."""
        return flags


def keep_as_final(row: Arrays) -> Arrays:
    """Copies the row's observations to its final values, and returns those."""
    finals = final_values(row)
    for name, values in finals.items():
        values[:] = row[name]
    return finals


def refuse_other_size(env: Any, count: int) -> None:
    if isinstance(size := getattr(env, "num_envs", None), int | np.integer) and size != count:
        raise SettingsError(FIXED_SIZE.format(asked=count, size=size))
