"""The books of a batch of envs: each episode's return, its length and the numbers in its infos.

A step only hands over what it gave. The sums are worked out for a whole rollout at once, on the host.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

EVERY = slice(None)
MOST_HELD_REWARDS = 4096  # that wait for an episode's end before they are added up
# Summed over an episode beside the terms of its infos, whose names all end in /sum.
RETURN, LENGTH, LEFT_OUT, OPPONENT = "return", "length", "left out", "opponent"


class Episode(NamedTuple):
    """An episode that has ended. Its fields are those of `Episodes`, less the numbers that it lacks."""

    episode_return: float
    length: int
    info: dict[str, float]
    env: int
    by_role: dict[int, float]
    opponent: int
    score: float
    task: str = ""


Played = dict[bool, list[Episode]]  # by whether the actions were sampled


@dataclass
class Episodes:
    """The episodes that ended in a rollout, in that order, as arrays. NaN is a number that one lacks."""

    episode_return: np.ndarray  # with many agents, the mean of those that no opponent played
    length: np.ndarray
    info: dict[str, np.ndarray]  # the numbers of its last info, and the sums that --sum-info asks for
    env: np.ndarray  # its env's place in the batch
    step: np.ndarray  # the step of the rollout that ended it
    by_role: dict[int, np.ndarray] = field(default_factory=dict)  # the mean return of each role's agents
    opponent: np.ndarray | None = None  # who played the other sides, or 0
    score: np.ndarray | None = None  # against that opponent: 1 for a win, 0 for a loss
    task: np.ndarray | None = None  # the name of its task, or ""

    def listed(self) -> list[Episode]:
        return [
            Episode(
                float(self.episode_return[number]),
                int(self.length[number]),
                _given(self.info, number),
                int(self.env[number]),
                _given(self.by_role, number),
                0 if self.opponent is None else int(self.opponent[number]),
                0.5 if self.score is None else float(self.score[number]),
                "" if self.task is None else self.task[number],
            )
            for number in range(len(self.env))
        ]


class _Note(NamedTuple):
    step: int
    names: Sequence[str]
    envs: Any
    agent: int = 0


class EpisodeBook:
    """Follows the episodes of so many `envs`, whose agents have these `roles`.

    What it is given may be lists, arrays or tensors, which must not change before `close`. `to_host` turns a
    list of those into lists and arrays. `envs` are an index, a list of those, or a flag for each env.
    """

    def __init__(
        self, envs: int, roles: Sequence[int] = (0,), to_host: Callable[[list[Any]], list[Any]] = list
    ) -> None:
        self._envs = envs
        self._roles = np.array(roles)
        self._to_host = to_host
        self._looked_at = 0  # so many of `_steps` are known to end no episode
        self._running = np.full((3, len(roles), envs), np.nan)  # the sums of the episodes under way
        self._channels = {RETURN: 0, LENGTH: 1, LEFT_OUT: 2}  # each sum's place in `_running`
        self._tasks = np.full(envs, "", object)  # of each env, as the rollout began
        self._has_tasks = False
        self._begin_rollout()

    def add_step(self, rewards: Any, ended: Any, idle: Any) -> None:
        """Takes each column's reward, or NaN for an agent that was shown nothing.

        The step has `ended` the episodes of some envs. It counts for nothing in `idle` ones, which it reset.
        Both have a flag for each env, as bools or as bytes.
        """
        self._steps += (rewards, ended, idle)

    def add_terms(self, names: Sequence[str], values: Any, envs: Any = EVERY, agent: int = 0) -> None:
        """Takes numbers [names, envs] of the coming step, to be summed over each episode."""
        self._terms[0].append(_Note(len(self._steps) // 3, names, envs, agent))
        self._terms[1].append(values)

    def add_last_numbers(self, names: Sequence[str], values: Any, envs: Any = EVERY) -> None:
        """Takes numbers [names, envs] or [names] of the coming step, for the episodes that it ends."""
        self._last_numbers[0].append(_Note(len(self._steps) // 3, names, envs))
        self._last_numbers[1].append(values)

    def set_task(self, env: int, task: str, later: bool = False) -> None:
        """That env plays that task from the coming step on, or if `later` from the step after."""
        self._has_tasks = True
        self._new_tasks.append((len(self._steps) // 3 + later, env, task))

    def leave_out(self, envs: Any) -> None:
        """The episodes that the coming step belongs to are not reported, since they are not whole."""
        self.add_terms([LEFT_OUT], [1], envs)

    def close_if_due(self) -> Episodes | None:
        """Does `close` if an episode has ended. Until then, a few envs' steps can wait for a later call."""
        has_ended = b"".join(self._steps[self._looked_at + 1 :: 3]).strip(b"\0")
        self._looked_at = len(self._steps)
        return self.close() if has_ended or self._looked_at // 3 * self._envs > MOST_HELD_REWARDS else None

    def close(self) -> Episodes:
        """Ends a rollout. Returns the whole episodes that ended in it."""
        step_count = len(self._steps) // 3
        on_host = self._to_host([*self._steps, *self._terms[1], *self._last_numbers[1]])
        steps, values = on_host[: 3 * step_count], iter(on_host[3 * step_count :])
        sums, env, step = self._sums(steps[0::3], steps[1::3], steps[2::3], values)
        info = {name: _mean(sums[place]) for name, place in self._channels.items() if name.endswith("/sum")}
        if self._last_numbers[0]:
            info = self._last_infos(step_count, env, step, values) | info
        task = self._tasks_by_step(step_count)[step, env] if self._has_tasks else None
        self._begin_rollout()
        episodes = Episodes(sums[0, 0], sums[1, 0].astype(int), info, env, step, task=task)
        if len(self._roles) > 1:
            self._combine_agents(episodes, sums)
        return episodes

    def _begin_rollout(self) -> None:
        self._steps: list[Any] = []  # the three arguments of each `add_step`, end to end
        self._looked_at = 0
        self._terms: tuple[list[_Note], list[Any]] = [], []
        self._last_numbers: tuple[list[_Note], list[Any]] = [], []
        self._new_tasks: list[tuple[int, int, str]] = []  # the first step, the env and the task

    def _tasks_by_step(self, step_count: int) -> np.ndarray:
        """Each env's task [steps + 1, envs]. The last row is kept for the next rollout."""
        tasks = np.tile(self._tasks, (step_count + 1, 1))
        for step, env, task in self._new_tasks:
            tasks[step:, env] = task
        self._tasks = tasks[-1].copy()
        return tasks

    def _sums(
        self, rewards: list[Any], ended: list[Any], idle: list[Any], terms: Iterable[Any]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the sums [channels, agents, episodes] of whole episodes, with their envs and last steps.

        Each env gets a timeline: its sums so far, the steps, and a blank that ends the episode under way.
        The timelines lie end to end, so one `reduceat` adds up every episode.
        """
        for note in self._terms[0]:
            for name in note.names:
                self._channels.setdefault(name, len(self._channels))
        agents, span = len(self._roles), len(rewards) + 2
        timelines: np.ndarray = np.empty((len(self._channels), agents, self._envs, span))
        timelines[2:] = timelines[..., -1] = np.nan
        timelines[: len(self._running), ..., 0] = self._running
        gains = timelines[..., 1:-1]
        gains[0] = np.array(rewards).reshape(len(rewards), self._envs, agents).T
        gains[1] = 1
        for note, values in zip(self._terms[0], terms, strict=False):
            for name, value in zip(note.names, values, strict=True):
                gains[self._channels[name], note.agent, note.envs, note.step] = value
        is_ended, is_idle = (
            np.frombuffer(b"".join(ended + idle), bool).reshape(2, -1, self._envs).swapaxes(1, 2)
        )
        np.copyto(gains, np.nan, where=is_idle)
        stops = np.zeros((self._envs, span), bool)
        stops[:, 1:-1] = is_ended
        stops[:, -1] = True
        last = np.flatnonzero(stops)
        starts = np.concatenate([[0], last[:-1] + 1])
        timelines = timelines.reshape(*gains.shape[:2], -1)
        missing = ~np.isfinite(timelines)
        np.copyto(timelines, 0, where=missing)
        sums = np.add.reduceat(timelines, starts, 2)
        sums[np.logical_and.reduceat(missing, starts, 2)] = np.nan
        env, times = np.divmod(last, span)
        goes_on = times == span - 1
        self._running = sums[..., goes_on]
        whole = np.flatnonzero(~goes_on & (sums[1, 0] > 0) & np.isnan(sums[2, 0]))
        whole = whole[times[whole].argsort(kind="stable")]
        return sums[..., whole], env[whole], times[whole] - 1

    def _last_infos(
        self, step_count: int, env: np.ndarray, step: np.ndarray, numbers: Iterable[Any]
    ) -> dict[str, np.ndarray]:
        episode_at = np.full((step_count, self._envs), -1)  # where none ended, a spare place
        episode_at[step, env] = np.arange(len(env))
        info: dict[str, np.ndarray] = defaultdict(lambda: np.full(len(env) + 1, np.nan))
        for note, values in zip(self._last_numbers[0], numbers, strict=True):
            for name, value in zip(note.names, values, strict=True):
                info[name][episode_at[note.step, note.envs]] = value
        return {name: np.where(np.isfinite(values), values, np.nan)[:-1] for name, values in info.items()}

    def _combine_agents(self, episodes: Episodes, sums: np.ndarray) -> None:
        returns = sums[0]
        opponents = sums[self._channels[OPPONENT]] if OPPONENT in self._channels else 0 * returns
        opponents = np.nan_to_num(opponents).astype(int)
        ours = np.where(opponents, np.nan, returns)
        theirs = np.where(opponents, returns, np.nan)
        episodes.episode_return = np.nan_to_num(_mean(ours))
        episodes.by_role = {role: _mean(ours[self._roles == role]) for role in set(self._roles.tolist())}
        episodes.opponent = opponents.max(0)
        episodes.score = 0.5 + 0.5 * np.nan_to_num(np.sign(episodes.episode_return - _mean(theirs)))


def _mean(values: np.ndarray) -> np.ndarray:
    """The mean over the agents [agents, episodes] that have a number, or else NaN."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values, 0) / np.isfinite(values).sum(0)


def _given(numbers: dict[Any, np.ndarray], episode: int) -> dict[Any, float]:
    return {name: float(values[episode]) for name, values in numbers.items() if np.isfinite(values[episode])}
