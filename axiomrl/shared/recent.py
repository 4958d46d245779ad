"""Means over recent episodes that do not favour short ones.

Among envs that run side by side, short episodes end first, so the last hundred to end are no fair sample.
An env's own latest episodes are one, once it has ended any (Glynn and Heidelberger 1990). So each env weighs
the same here, and a mean waits until every env has ended an episode.
"""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping

import numpy as np

from axiomrl.envs.spaces.policy_map import PolicyMap
from axiomrl.shared.counters import ATTRIBUTE, ENV, OF_TASK, RECENT_EPISODES, ROLE, EpisodeSummary
from axiomrl.shared.task_scores import (
    MOST_TASKS,
    TOO_MANY_TASKS,
    mean_over_tasks,
    split_by_task,
    with_task_names,
)

log = logging.getLogger(__name__)

MOST_UNSORTED = 2000  # episodes that may pile up before the old ones are dropped, and a few for each env


class RecentEpisodes:
    """Keeps each env's latest episodes, `size` or more in all. `means` stand in until each env has one."""

    def __init__(self, size: int = RECENT_EPISODES, means: Mapping[str, float] | None = None) -> None:
        self.size = size
        self._means = dict(means or {})
        self._envs: set[int] = set()
        self._under_way: set[int] = set()  # envs whose next episode to end does not count
        self._kept = EpisodeSummary()
        self._unsorted: list[EpisodeSummary] = []
        self._unsorted_count = 0

    def add(self, summary: EpisodeSummary) -> None:
        if summary.started or summary.lost:
            self.means()
            self._envs = (self._envs | {*summary.started}) - {*summary.lost}
            self._under_way -= {*summary.started}
            self._forget([*summary.started, *summary.lost])
        if summary.rows:
            self._unsorted.append(summary)
            self._unsorted_count += summary.count
            if self._unsorted_count > MOST_UNSORTED + 4 * len(self._envs):
                self._sort_in()

    def start_afresh(self, means: Mapping[str, float], with_those_under_way: bool) -> None:
        """Forgets the episodes so far. Those under way are mostly long ones and must not count."""
        self._forget(self._envs)
        self._means = dict(means)
        self._under_way = set() if with_those_under_way else set(self._envs)

    @property
    def is_complete(self) -> bool:
        """Whether every env has ended an episode."""
        self._sort_in()
        return bool(self._kept.rows) and self._envs.issubset(self._kept[ENV].tolist())

    def means(self, size: int | None = None) -> dict[str, float]:
        """The mean of each number, over the episodes that have it. A smaller `size` takes fewer episodes."""
        if self.is_complete:
            latest = self._kept.latest(math.ceil(size / len(self._envs))) if size else self._kept
            self._means = _means_by_env(latest)
        return self._means

    def _sort_in(self) -> None:
        if not self._unsorted:
            return
        joined = EpisodeSummary.joined([self._kept, *self._unsorted])
        self._unsorted, self._unsorted_count = [], 0
        envs, earliest = np.unique(joined[ENV].astype(int), return_index=True)
        self._envs.update(envs.tolist())
        if self._under_way:
            skipped = earliest[np.isin(envs, list(self._under_way))]
            joined = joined.where(np.delete(np.arange(len(joined.table)), skipped))
            self._under_way.difference_update(envs.tolist())
        self._kept = joined.latest(math.ceil(self.size / len(self._envs))).without_blank_columns()

    def _forget(self, envs: Collection[int]) -> None:
        self._sort_in()
        self._kept = self._kept.where(~np.isin(self._kept[ENV], list(envs)))


def _means_by_env(episodes: EpisodeSummary) -> dict[str, float]:
    """Takes episodes that are sorted by their envs."""
    _, starts, counts = np.unique(episodes[ENV], return_index=True, return_counts=True)
    given = np.isfinite(episodes.table)
    with np.errstate(over="ignore", invalid="ignore"):
        totals, weights = (
            (np.add.reduceat(values, starts) / counts[:, None]).T.tolist()
            for values in (np.where(given, episodes.table, 0), given.astype(float))
        )
    means = {
        name: sum(total) / sum(weight)
        for name, total, weight in zip(episodes.names, totals, weights, strict=True)
        if any(weight) and name not in (ENV, ATTRIBUTE)
    }
    return {name: mean for name, mean in means.items() if math.isfinite(mean)}


class TaskEpisodes:
    """Keeps the recent episodes of each task. The numbers in `metrics` stand in until a task has new ones.

    An env counts for the task that it played last, and for any other while it has one of that task's latest
    episodes. So a task that is no longer played keeps its last means.
    """

    def __init__(self, metrics: Mapping[str, float] | None = None, given_tasks: int = 0) -> None:
        self._most_tasks = max(MOST_TASKS, given_tasks)
        self._recent = {task: RecentEpisodes(means=own) for task, own in split_by_task(metrics or {}).items()}
        self._named = {OF_TASK + task for task in self._recent}  # also by episodes that a summary left out
        self._counts: Counter[str] = Counter()  # of each task's episodes
        self._last_seen: dict[str, dict[int, int]] = defaultdict(dict)  # that count at each env's latest
        self._task_of: dict[int, str] = {}  # each env's latest

    def add(self, summary: EpisodeSummary) -> None:
        for env in summary.lost:
            self._task_of.pop(env, None)
        if len(self._named) > self._most_tasks or not (by_task := summary.by_task()):
            return
        self._named.update(name for name in summary.names if name.startswith(OF_TASK))
        for task, own in by_task.items():
            self._recent.setdefault(task, RecentEpisodes()).add(own)
            self._counts[task] += own.count
            self._last_seen[task] |= dict.fromkeys(own[ENV].astype(int).tolist(), self._counts[task])
        flags = np.array([summary[OF_TASK + task] == 1 for task in by_task])
        tasks = np.array(list(by_task), object)[flags.argmax(0)]
        self._task_of |= zip(summary[ENV].astype(int).tolist(), tasks, strict=True)
        if len(self._named) > self._most_tasks:
            log.warning(
                "The env names over %d tasks, so training's metrics are now means over all episodes. "
                "An evaluation still scores each task that it plays.",
                self._most_tasks,
            )

    def metrics(self, size: int = RECENT_EPISODES) -> dict[str, float]:
        """The means of each task's latest `size` episodes or so, and the means of those over the tasks."""
        if len(self._named) > self._most_tasks:
            return {TOO_MANY_TASKS: 1}
        by_task = {}
        for task, recent in self._recent.items():
            seen, oldest = self._last_seen[task], self._counts[task] - size
            if gone := [env for env, at in seen.items() if at <= oldest and self._task_of.get(env) != task]:
                recent.add(EpisodeSummary(lost=gone))
                for env in gone:
                    del seen[env]
            by_task[task] = _of_episodes(recent.means(size))
        return mean_over_tasks(by_task) | with_task_names(by_task)


def _of_episodes(means: Mapping[str, float]) -> dict[str, float]:
    """The means that are metrics."""
    return {name: mean for name, mean in means.items() if name.startswith(("episode_", "info/"))}


class EpisodeMetrics:
    """The metrics of episodes: those of all together, and of each policy and task if there are several.

    `earlier` are the metrics of the checkpoint that the run goes on from.
    """

    def __init__(self, policy_map: PolicyMap, earlier: Mapping[str, float] | None = None) -> None:
        self._policy_map = policy_map
        self._all = RecentEpisodes()
        self._tasks = TaskEpisodes(earlier, len(policy_map.layouts[0].tasks))
        self._members = (
            [RecentEpisodes() for _ in range(policy_map.members)] if policy_map.members > 1 else []
        )

    def add(self, summaries: Iterable[EpisodeSummary]) -> None:
        for summary in summaries:
            self._all.add(summary)
            self._tasks.add(summary)
            for member, recent in enumerate(self._members):
                recent.add(summary.of_member(member, len(self._members)))

    def metrics(self) -> dict[str, float]:
        """Empty until every env has ended an episode."""
        if not (means := self._all.means()):
            return {}
        metrics = _of_episodes(means) | self._tasks.metrics()
        names, roles = self._policy_map.names, len(self._policy_map.roles)
        by_member = [recent.means() for recent in self._members] or [means]
        for policy, name in enumerate(names if len(names) > 1 else ()):
            own = by_member[policy // roles]
            if (key := ROLE.format(policy % roles) if roles > 1 else "episode_return") in own:
                metrics[f"policy/{name}/episode_return"] = own[key]
            metrics |= {f"policy/{name}/{key}": own[key] for key in own if key.startswith("info/")}
        return metrics


class FreshEpisodes:
    """Gathers the episodes for one call of `on_episodes` after another."""

    def __init__(self, given_tasks: int = 0) -> None:
        self._given_tasks = given_tasks
        self._recent = RecentEpisodes()
        self._tasks = TaskEpisodes(given_tasks=given_tasks)
        self._count = 0  # since the last call
        self._oldest = 0  # the number of the env attribute that an episode must have begun with

    def take(self, summaries: Iterable[EpisodeSummary], every: int) -> dict[str, float] | None:
        """Adds an update's episodes. Once `every` new ones have ended, returns their number and means."""
        sifted = [summary.begun_since(self._oldest) for summary in summaries]
        news = sum(summary.count for summary in sifted)
        self._count += news
        self._recent.size = math.ceil(every) + news
        for summary in sifted:
            self._recent.add(summary)
            self._tasks.add(summary)
        if self._count < every or not self._recent.is_complete:
            return None
        count, self._count = self._count, 0
        return {"episodes": count} | _of_episodes(self._recent.means(count)) | self._tasks.metrics(count)

    def start_with(self, attribute: int) -> None:
        """From now on, only episodes count that began once their env had the attribute of that number."""
        self._oldest = attribute
        self._recent.start_afresh({}, with_those_under_way=True)
        self._tasks = TaskEpisodes(given_tasks=self._given_tasks)
