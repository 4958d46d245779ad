"""The episodes that reach the learner, and a run's running totals, which a checkpoint keeps."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from axiomrl.envs.adapters.episodes import Episodes
from axiomrl.shared.task_scores import MOST_TASKS

RECENT_EPISODES = 100
MOST_NUMBERS = 32_768  # in a summary, which must fit into a queue, unless one episode of each env has more
# Columns of a summary, beside episode_return, episode_length and info/KEY.
ENV, ATTRIBUTE, OPPONENT, SCORE, ROLE = "env", "attribute", "opponent", "score", "role/{}"
OF_TASK = "task/"  # begins the name of a column that is 1 for the episodes of that task


def has_crossed(before: int, now: int, every: int | None) -> bool:
    """Whether a multiple of `every` steps lies after `before`, and no later than `now`."""
    return every is not None and before // every < now // every


@dataclass
class EpisodeSummary:
    """Episodes as a table, with each env's in the order of their ending. NaN is a number that one lacks."""

    count: int = 0  # which includes those that the table leaves out
    names: tuple[str, ...] = (ENV,)
    rows: bytes = b""  # of float64; an array would take several times as long to pickle
    started: Sequence[int] = ()  # envs that were built or reset before these episodes
    lost: Sequence[int] = ()  # envs that will end no more

    @classmethod
    def joined(cls, summaries: Sequence["EpisodeSummary"]) -> "EpisodeSummary":
        filled = [summary for summary in summaries if summary.rows]
        names = tuple(dict.fromkeys([ENV, *(name for summary in filled for name in summary.names)]))
        return cls(
            sum(summary.count for summary in summaries),
            names,
            b"".join(summary._rows_with(names) for summary in filled),
            [env for summary in summaries for env in summary.started],
            [env for summary in summaries for env in summary.lost],
        )

    @property
    def table(self) -> np.ndarray:
        return np.frombuffer(self.rows).reshape(-1, len(self.names))

    def __getitem__(self, name: str) -> np.ndarray:
        return self.table[:, self.names.index(name)]

    def where(self, episodes: Any) -> "EpisodeSummary":
        """Keeps the episodes that an index or a mask picks."""
        table = self.table[episodes]
        return replace(self, count=self.count - len(self.table) + len(table), rows=table.tobytes())

    def latest(self, per_env: int) -> "EpisodeSummary":
        """Keeps at most that many of each env's, and sorts them by their envs."""
        order = self[ENV].argsort(kind="stable")
        envs = self[ENV][order]
        return self.where(order[envs.searchsorted(envs, "right") - np.arange(len(envs)) <= per_env])

    def bounded(self, envs: int) -> "EpisodeSummary":
        """Leaves the earlier episodes of these many envs out of the table, if it is large."""
        if len(self.rows) <= 8 * MOST_NUMBERS:
            return self
        return replace(self.latest(max(1, MOST_NUMBERS // (envs * len(self.names)))), count=self.count)

    def without_blank_columns(self) -> "EpisodeSummary":
        """Drops the numbers that no episode has, so that an env's ever new keys do not pile up."""
        places = [0, *np.flatnonzero(np.isfinite(self.table).any(0))[1:].tolist()]
        names = tuple(self.names[place] for place in places)
        return replace(self, names=names, rows=self.table[:, places].tobytes())

    def of_member(self, member: int, members: int) -> "EpisodeSummary":
        """The part of one member of a population."""
        started, lost = (
            [env for env in envs if env % members == member] for envs in (self.started, self.lost)
        )
        table = self.table[self[ENV] % members == member]
        return EpisodeSummary(len(table), self.names, table.tobytes(), started, lost)

    def by_task(self) -> dict[str, "EpisodeSummary"]:
        """The episodes of each task, without the columns that say which."""
        names = tuple(name for name in self.names if not name.startswith(OF_TASK))
        if len(names) == len(self.names):
            return {}
        numbers = self.table[:, [self.names.index(name) for name in names]]
        tables = {name: numbers[self[name] == 1] for name in self.names if name.startswith(OF_TASK)}
        return {
            name.removeprefix(OF_TASK): EpisodeSummary(len(table), names, table.tobytes())
            for name, table in tables.items()
            if len(table)
        }

    def begun_since(self, attribute: int) -> "EpisodeSummary":
        """The episodes that began once their env had the attribute of that number."""
        if not attribute:
            return self
        if ATTRIBUTE not in self.names:
            return replace(self, count=0, rows=b"")
        return self.where(self[ATTRIBUTE] >= attribute)

    def renumbered(self, first_env: int) -> "EpisodeSummary":
        """Counts its envs from that number, in place of 0."""
        table = self.table.copy()
        table[:, 0] += first_env
        return replace(self, rows=table.tobytes(), started=[first_env + env for env in self.started])

    def _rows_with(self, names: tuple[str, ...]) -> bytes:
        if names == self.names:
            return self.rows
        places = {name: place for place, name in enumerate(names)}
        table = np.full((len(self.table), len(names)), np.nan)
        table[:, [places[name] for name in self.names]] = self.table
        return table.tobytes()


class EpisodeReporter:
    """Sums up the episodes of a batch of `envs`, rollout by rollout.

    `attribute` is the number of the newest env attribute that was set as the present rollout began.
    """

    def __init__(self, envs: range, given_tasks: int = 0) -> None:
        self.attribute = 0
        self._most_tasks = max(MOST_TASKS, given_tasks)
        self._envs = envs
        self._started: Sequence[int] = ()
        self._began = np.zeros(len(envs), int)  # that number, as each env's episode began

    def restart(self, attribute: int) -> None:
        """Every env begins an episode."""
        self._began[:] = attribute
        self._started = self._envs

    def summary(self, episodes: Episodes | None) -> EpisodeSummary:
        started, self._started = self._started, ()
        if episodes is None or not len(episodes.env):
            return EpisodeSummary(started=started)
        columns = {
            ENV: episodes.env + self._envs.start,
            "episode_return": episodes.episode_return,
            "episode_length": episodes.length,
        }
        columns |= {f"info/{key}": values for key, values in episodes.info.items()}
        if episodes.opponent is not None and episodes.score is not None:
            columns |= {OPPONENT: episodes.opponent, SCORE: episodes.score}
            columns |= {ROLE.format(role): returns for role, returns in episodes.by_role.items()}
        if episodes.task is not None:
            tasks = [task for task in dict.fromkeys(episodes.task.tolist()) if task][: self._most_tasks + 1]
            columns |= {OF_TASK + task: np.where(episodes.task == task, 1, np.nan) for task in tasks}
        if self.attribute:
            envs, earliest = np.unique(episodes.env, return_index=True)
            columns[ATTRIBUTE] = np.full(len(episodes.env), self.attribute)
            columns[ATTRIBUTE][earliest] = self._began[envs]
            self._began[envs] = self.attribute
        rows = np.array(list(columns.values()), float).T.tobytes()
        return EpisodeSummary(len(episodes.env), tuple(columns), rows, started).bounded(len(self._envs))


@dataclass
class EpisodeTotals:
    """How many episodes have ended, and the latest metrics of the recent ones."""

    count: int = 0
    metrics: dict[str, float] = field(default_factory=dict)

    @property
    def mean_return(self) -> float | None:
        return self.metrics.get("episode_return")


class Totals(NamedTuple):
    """What a run's summary takes from its counters."""

    steps: int
    gradient_steps: int
    seconds: float
    episode_return: float | None
    node_steps: dict[str, int]


@dataclass
class Counters:
    """How far a run has come. A checkpoint keeps them."""

    steps: int = 0
    stale_steps: int = 0  # of those, masked for their lag
    gradient_steps: int = 0
    seconds: float = 0.0
    node_steps: dict[str, int] = field(default_factory=dict)  # of those steps, from each remote node
    version: int = 0  # batches learned from
    episodes: EpisodeTotals = field(default_factory=EpisodeTotals)

    @property
    def totals(self) -> Totals:
        local = self.steps - sum(self.node_steps.values())
        by_node = self.node_steps | ({"local": local} if local > 0 else {})
        return Totals(self.steps, self.gradient_steps, self.seconds, self.episodes.mean_return, by_node)
