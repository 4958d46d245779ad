"""A run's running totals, which a checkpoint keeps."""

from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from axiomrl.envs.adapters.episodes import Episodes
from axiomrl.envs.spaces.policy_map import PolicyMap

RECENT_EPISODES = 100
Tally = dict[str, tuple[float, int]]  # a metric's sum over some episodes, and over how many


def has_crossed(before: int, now: int, every: int | None) -> bool:
    """Whether a multiple of `every` steps lies after `before`, and no later than `now`."""
    return every is not None and before // every < now // every


def add_to_tally(tally: Tally, more: Tally) -> None:
    for name, (total, count) in more.items():
        before = tally.get(name, (0.0, 0))
        tally[name] = before[0] + total, before[1] + count


@dataclass
class EpisodeSummary:
    """Any number of episodes, in a bounded size."""

    count: int = 0
    returns: list[float] = field(default_factory=list)  # of the most recent
    lengths: list[int] = field(default_factory=list)
    info_sums: dict[str, float] = field(default_factory=dict)
    info_counts: dict[str, int] = field(default_factory=dict)
    policies: dict[str, "EpisodeSummary"] = field(default_factory=dict)  # where there are several
    games: dict[int, tuple[int, float]] = field(default_factory=dict)  # opponent: count, sum of scores
    tallies: dict[int, Tally] = field(default_factory=dict)  # by the newest env attribute as they began

    def add(self, later: "EpisodeSummary") -> None:
        """Adds later episodes. It leaves out their games, which are of use only while they are fresh."""
        for name, own in later.policies.items():
            self.policies.setdefault(name, EpisodeSummary()).add(own)
        for began, tally in later.tallies.items():
            add_to_tally(self.tallies.setdefault(began, {}), tally)
        self.count += later.count
        self.returns = (self.returns + later.returns)[-RECENT_EPISODES:]
        self.lengths = (self.lengths + later.lengths)[-RECENT_EPISODES:]
        for key, total in later.info_sums.items():
            self.info_sums[key] = self.info_sums.get(key, 0) + total
            self.info_counts[key] = self.info_counts.get(key, 0) + later.info_counts[key]

    @property
    def mean_return(self) -> float | None:
        return fmean(self.returns) if self.returns else None

    @property
    def mean_length(self) -> float | None:
        return fmean(self.lengths) if self.lengths else None

    def take_info_means(self) -> dict[str, float]:
        """The means over the episodes since the last call."""
        means = {key: total / self.info_counts[key] for key, total in self.info_sums.items()}
        self.info_sums, self.info_counts = {}, {}
        return means


class EpisodeReporter:
    """Sums up the episodes of a batch of so many `envs`, rollout by rollout.

    `attribute` is the number of the newest env attribute that was set as the present rollout began.
    """

    def __init__(self, policy_map: PolicyMap, envs: int) -> None:
        self.attribute = 0
        self._policy_map = policy_map
        self._began = np.zeros(envs, int)  # that number, as each env's episode began

    def restart(self, attribute: int) -> None:
        """Every env begins an episode."""
        self._began[:] = attribute

    def summary(self, episodes: Episodes, tallied: bool) -> EpisodeSummary:
        """If `tallied`, the episodes are also counted by the attribute that they began under."""
        if not len(episodes.env):
            return EpisodeSummary(policies={name: EpisodeSummary() for name in self._several})
        summary = _summary(episodes, episodes.episode_return, slice(None))
        for policy, name in enumerate(self._several):
            member, role = divmod(policy, len(self._policy_map.roles))
            returns = episodes.by_role[role] if len(self._policy_map.roles) > 1 else episodes.episode_return
            is_own = (episodes.env % self._policy_map.members == member) & np.isfinite(returns)
            summary.policies[name] = _summary(episodes, returns, is_own)
        if episodes.opponent is not None and episodes.score is not None:
            for opponent in set(episodes.opponent.tolist()) - {0}:
                scores = episodes.score[episodes.opponent == opponent]
                summary.games[opponent] = len(scores), float(scores.sum())
        if tallied:
            summary.tallies = self._tallies(episodes)
        return summary

    @property
    def _several(self) -> list[str]:
        """The names of the policies, if there is more than one."""
        return self._policy_map.names if len(self._policy_map.names) > 1 else []

    def _tallies(self, episodes: Episodes) -> dict[int, Tally]:
        envs, earliest = np.unique(episodes.env, return_index=True)
        began = np.full(len(episodes.env), self.attribute)
        began[earliest] = self._began[envs]
        self._began[envs] = self.attribute
        numbers = {"episode_return": episodes.episode_return, "episode_length": episodes.length}
        numbers |= {f"info/{key}": values for key, values in episodes.info.items()}
        return {attribute: _tally(numbers, began == attribute) for attribute in set(began.tolist())}


def _summary(episodes: Episodes, returns: np.ndarray, counted: Any) -> EpisodeSummary:
    returns, tally = returns[counted], _tally(episodes.info, counted)
    return EpisodeSummary(
        len(returns),
        returns[-RECENT_EPISODES:].tolist(),
        episodes.length[counted][-RECENT_EPISODES:].tolist(),
        {key: total for key, (total, _) in tally.items()},
        {key: count for key, (_, count) in tally.items()},
    )


def _tally(numbers: dict[str, np.ndarray], counted: Any) -> Tally:
    given = {name: values[counted][np.isfinite(values[counted])] for name, values in numbers.items()}
    return {name: (float(values.sum()), len(values)) for name, values in given.items() if len(values)}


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
    episodes: EpisodeSummary = field(default_factory=EpisodeSummary)

    @property
    def totals(self) -> Totals:
        local = self.steps - sum(self.node_steps.values())
        by_node = self.node_steps | ({"local": local} if local > 0 else {})
        return Totals(self.steps, self.gradient_steps, self.seconds, self.episodes.mean_return, by_node)
