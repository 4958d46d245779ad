"""The one interface through which envs are stepped: a batch of columns, a row at a time.

A row holds each column's observation as a single frame, and three flags. `episode_start` marks the
observation that begins an episode, and `final` the one that ends it, whose action is ignored. `terminated`
says that the ending is a true end, and no time limit. If a row has the field `last_reward`, the step writes
each column's reward there. The step also writes the numbers of the info that `info_keys` names.

An env that resets in the same step gives a final and a first observation at once. The row then holds the
first observation, with the final one in further fields. sources/trajectories.py later gives that its own row.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from axiomrl.envs.adapters.episodes import EpisodeBook
from axiomrl.envs.adapters.infos import info_field, missing_number, numbers_in, summed_terms
from axiomrl.envs.making.attributes import forget_instance, set_attributes
from axiomrl.envs.making.retry import RetryPolicy
from axiomrl.envs.making.state import StateKeeper, set_step_counter
from axiomrl.envs.spaces.layout import Arrays, BadValueError, Layout
from axiomrl.envs.spaces.masks import unused_mask
from axiomrl.envs.spaces.observations import LAST_REWARD
from axiomrl.envs.spaces.policy_map import PolicyMap
from axiomrl.errors import EnvError

# A batch notes in `running` which env is running, so that a hang or a crash can name it. Its other values:
NO_ENV, ALL_ENVS = -1, -2
STARTING, WAITING = -3, -4  # a simulator that has yet to make its first step; a pause for an env that is down

OLD_GYM = (
    "That is the API of the old gym package. Port the env to Gymnasium, or name a function that wraps it in "
    "shimmy's GymV21CompatibilityV0, or from gym 0.26 on in GymV26CompatibilityV0."
)
LISTED_INFO = (
    "gives a list for its info, as SB3's and PufferLib's vector envs do. It must be one dict, with an array "
    "over the envs under each key. Wrap the env to give that, or to give {}."
)

FLAGS = ("episode_start", "final", "terminated")
FINAL = "'s final value"  # after the name of an observation's field


class EnvFault(NamedTuple):
    """Envs that raised or gave a bad value. They have been rebuilt, and their episodes cut off."""

    envs: range
    step: int
    error: Exception


@dataclass(slots=True)
class Outcome:
    """What a step gave beside its row."""

    reward: Any  # for each column
    faults: Sequence[EnvFault] = ()
    broken: Sequence[int] = ()  # the columns whose previous row must become a final one


class EnvBatch(ABC):
    """The base of all adapters. `envs` numbers its envs within the run, and `book` sums up their episodes."""

    resets_in_step = False
    finite_horizon = False  # whether the env's time limit counts as a termination
    first_seed: int | None = None  # for the first reset, in place of one that is drawn
    summed: tuple[str, ...] = ()  # patterns of the info's keys to add up over each episode
    info_keys: tuple[str, ...] = ()  # of the info's numbers to write into each row; a reset writes 0

    def __init__(self, policy_map: PolicyMap, envs: range, seeds: np.random.Generator) -> None:
        self.policy_map = policy_map.stacked(1)
        self._map_of_policies = policy_map  # which says whether they need the last reward
        self.layout = self.policy_map.layouts[0]
        self.envs = envs
        self.book = EpisodeBook(len(envs), policy_map.role_of_agent)
        self.retry = RetryPolicy()
        self.running: Any = [NO_ENV]
        self.steps = 0
        self.instances: list[Any] = []  # single envs, or one vector env
        # Where agents take turns or leave, a step gives only some columns a new row.
        self.observed = np.ones(len(envs) * len(policy_map.role_of_agent), bool)
        self.opponents = np.zeros(len(self.observed), np.int64)  # who plays each column, if not the learner
        self.keeper: StateKeeper | None = None  # in a run whose envs have a state of their own
        # Whether `step` must clear the row's flags. A worker turns this off, and clears a whole slot at once.
        self.clears_flags = True
        self._no_envs = bytes(len(envs))  # a flag for each
        self._seeds = seeds
        self._attributes: dict[str, Any] = {}

    def start(self) -> Arrays:
        """Builds the envs, and returns a row with their first observations."""
        row = self.empty_row()
        row["episode_start"][:] = True
        self._start(row)
        return row

    @abstractmethod
    def step(self, actions: Any, row: Arrays) -> Outcome:
        """Applies a row of actions, and writes the next row."""

    def empty_row(self) -> Arrays:
        return empty_row(self._map_of_policies, len(self.observed), self.resets_in_step, self.info_keys)

    def close(self) -> None:
        """Closes every env, whatever any of them raises."""
        for env in self.instances:
            close_quietly(env)

    def set_attributes(self, attributes: dict[str, Any]) -> None:
        """Sets the attributes on every env, and on any that is built later."""
        self._attributes |= attributes
        for env in self.instances:
            set_attributes(env, attributes)

    def set_task_weights(self, weights: Mapping[str, float]) -> None:  # noqa: B027
        """Changes each task's share of the steps, in a batch that has tasks."""

    def env_to_ask(self, attribute: str) -> Any:
        """The env that a callback reads that attribute from."""
        return self.instances[0]

    def keep_state(self, at_once: bool = False) -> None:
        """Notes the envs' own state, for checkpoints and for the envs that replace them."""
        if self.keeper:
            self.keeper.keep(self.instances, self._attributes, at_once)

    def restore_state(self, env: Any, place: int = 0) -> int | None:
        """Loads the state that was noted last. Returns its step counter, if there is one."""
        return self.keeper.restore(env, place, self._attributes) if self.keeper else None

    @abstractmethod
    def _start(self, row: Arrays) -> None: ...

    def _has_finite_horizon(self, place: int) -> bool:
        return self.finite_horizon

    def _next_seed(self, limit: int) -> int:
        given, self.first_seed = self.first_seed, None
        return int(self._seeds.integers(limit)) if given is None else given

    def _add_terms(self, info: Any, env: int, agent: int = 0) -> None:
        if terms := summed_terms(numbers_in(info), self.summed):
            self.book.add_terms(list(terms), list(terms.values()), env, agent)

    def _write_info(self, row: Arrays, column: int, info: Any) -> None:
        numbers = numbers_in(info)
        for key in self.info_keys:
            if key not in numbers:
                raise missing_number(key, numbers)
            row[info_field(key)][column] = numbers[key]

    def _clear_info(self, row: Arrays) -> None:
        for key in self.info_keys:
            row[info_field(key)][:] = 0

    def _refuse_unused_mask(self, layout: Layout, info: Any, envs: int = 0) -> None:
        """Raises if the first step's info has an action mask, and the reset's info had none."""
        if found := unused_mask(layout, info, "info", envs):
            raise EnvError(
                f"step() gives {found.name}, which looks like an action mask, and reset() does not. Have "
                f"reset() give it too, and add --mask-key {found.key}. If it is none, add --mask-key none."
            )

    def _refuse_bad_start(self, errors: dict[int, Exception]) -> None:
        """Raises the first error in the envs' first observations, which a rebuild would not mend."""
        for place, error in errors.items():
            error.add_note(f"It is the first observation of env {self.envs[place]}.")
            raise error

    def _before_rebuilding(self, errors: dict[int, Exception], ages: list[int]) -> bool:
        """Raises any error that a rebuild cannot mend. Returns whether to report the errors as new faults.

        An env that fails right after a rebuild is taken to be down, and is waited for. The keys of `errors`
        are places in this batch, and `ages` are those envs' steps since they were built.
        """
        for place, error in errors.items():
            if isinstance(error, EnvError):
                raise EnvError(f"env {self.envs[place]}: {error}") from error
            if isinstance(error, ValueError) and "(expected 5, got 4)" in str(error):
                raise EnvError(f"step() returns four values. {OLD_GYM}") from error
        first = next(iter(errors.values()))
        # An outage that begins within a step reaches the envs before it only in the next.
        is_down = self.retry.has_worked and min(ages) <= 1 and not isinstance(first, BadValueError)
        if is_down:
            self.retry.wait(first)
        return not is_down

    def _prepared(self, env: Any, place: int = 0) -> Any:
        """Gives a new env the attributes that callbacks have set, and the state of its predecessor."""
        set_attributes(env, self._attributes)
        set_step_counter(env, self.restore_state(env, place))
        return env


def empty_row(
    policy_map: PolicyMap, columns: int, resets_in_step: bool, info_keys: Sequence[str] = ()
) -> Arrays:
    """Arrays for all that a step writes, with values that lie in their spaces."""
    frames = policy_map.stacked(1).empty_rows(columns)
    finals = {name + FINAL: values.copy() for name, values in frames.items() if resets_in_step}
    names = [LAST_REWARD] * policy_map.layouts[0].last_action + [*map(info_field, info_keys)]
    numbers = {name: np.zeros(columns, np.float32) for name in names}
    return frames | finals | numbers | {name: np.zeros(columns, bool) for name in FLAGS}


def clear_flags(rows: Arrays) -> None:
    for name in FLAGS:
        rows[name].fill(False)


def final_values(row: dict[str, Any]) -> dict[str, Any]:
    """The row's final observations, under the names of the observation's own fields."""
    return {name.removesuffix(FINAL): values for name, values in row.items() if name.endswith(FINAL)}


def close_quietly(env: Any) -> None:
    """Closes an env and ignores its errors, so that a broken env cannot keep the others open."""
    forget_instance(env)
    with suppress(Exception, SystemExit):
        env.close()
