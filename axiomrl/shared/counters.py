"""A run's running totals, which a checkpoint keeps."""

from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

from axiomrl.envs.adapters.batch import Episode
from axiomrl.envs.spaces.policy_map import PolicyMap

RECENT_EPISODES = 100
Tally = dict[str, tuple[float, int]]  # a metric's sum over some episodes, and over how many


def has_crossed(before: int, now: int, every: int | None) -> bool:
    """Whether a multiple of `every` steps lies after `before`, and no later than `now`."""
    return every is not None and before // every < now // every


def add_to_tally(tally: Tally, more: Tally) -> None:
    """Adds the episodes of `more`."""
    for name, (total, count) in more.items():
        before = tally.get(name, (0.0, 0))
        tally[name] = before[0] + total, before[1] + count


def tally_of(episode: Episode) -> Tally:
    """Of that one alone."""
    own = {"episode_return": episode.episode_return, "episode_length": episode.length}
    return {
        name: (value, 1)
        for name, value in (own | {f"info/{key}": each for key, each in episode.info.items()}).items()
    }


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

    @classmethod
    def of(cls, episodes: list[Episode]) -> "EpisodeSummary":
        """Of those episodes, taken together."""
        recent = episodes[-RECENT_EPISODES:]
        summary = cls(
            len(episodes), [each.episode_return for each in recent], [each.length for each in recent]
        )
        for episode in episodes:
            if episode.info:
                summary._add_info(episode.info, dict.fromkeys(episode.info, 1))
        return summary

    @classmethod
    def by_policy(cls, episodes: list[Episode], policy_map: PolicyMap) -> "EpisodeSummary":
        """The same, with a summary for each policy, and the games against each opponent."""
        summary, roles = cls.of(episodes), len(policy_map.roles)
        for episode in episodes if policy_map.agents else ():
            if episode.opponent:
                count, total = summary.games.get(episode.opponent, (0, 0.0))
                summary.games[episode.opponent] = count + 1, total + episode.score
        for policy, name in enumerate(policy_map.names if len(policy_map.names) > 1 else ()):
            member, role = divmod(policy, roles)
            own = [each for each in episodes if each.env % policy_map.members == member]
            if roles > 1:
                returns = ((each, (each.by_role or {}).get(role)) for each in own)
                own = [each._replace(episode_return=mean) for each, mean in returns if mean is not None]
            summary.policies[name] = cls.of(own)
        return summary

    def add(self, later: "EpisodeSummary") -> None:
        """Leaves out the games, which are of use only while they are fresh."""
        for name, own in later.policies.items():
            self.policies.setdefault(name, EpisodeSummary()).add(own)
        for began, tally in later.tallies.items():
            add_to_tally(self.tallies.setdefault(began, {}), tally)
        self.count += later.count
        self.returns = (self.returns + later.returns)[-RECENT_EPISODES:]
        self.lengths = (self.lengths + later.lengths)[-RECENT_EPISODES:]
        self._add_info(later.info_sums, later.info_counts)

    @property
    def mean_return(self) -> float | None:
        """Of the most recent, or None before the first."""
        return fmean(self.returns) if self.returns else None

    @property
    def mean_length(self) -> float | None:
        """Of the most recent, or None before the first."""
        return fmean(self.lengths) if self.lengths else None

    def take_info_means(self) -> dict[str, float]:
        """Over the episodes since the last call."""
        means = {key: total / self.info_counts[key] for key, total in self.info_sums.items()}
        self.info_sums, self.info_counts = {}, {}
        return means

    def _add_info(self, sums: dict[str, float], counts: dict[str, int]) -> None:
        for key, total in sums.items():
            self.info_sums[key] = self.info_sums.get(key, 0) + total
            self.info_counts[key] = self.info_counts.get(key, 0) + counts[key]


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
        """Those that the run's summary shows."""
        local = self.steps - sum(self.node_steps.values())
        by_node = self.node_steps | ({"local": local} if local > 0 else {})
        return Totals(self.steps, self.gradient_steps, self.seconds, self.episodes.mean_return, by_node)
