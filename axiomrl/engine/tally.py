"""A run's running totals, which a checkpoint keeps."""

from dataclasses import dataclass, field
from statistics import fmean

from axiomrl.envs.batch import Episode

RECENT_EPISODES = 100


@dataclass
class EpisodeSummary:
    """Any number of episodes, in a bounded size."""

    count: int = 0
    returns: list[float] = field(default_factory=list)  # of the most recent
    lengths: list[int] = field(default_factory=list)
    info_sums: dict[str, float] = field(default_factory=dict)
    info_counts: dict[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, episodes: list[Episode]) -> "EpisodeSummary":
        recent = episodes[-RECENT_EPISODES:]
        summary = cls(
            len(episodes), [each.episode_return for each in recent], [each.length for each in recent]
        )
        for episode in episodes:
            if episode.info:
                summary._add_info(episode.info, dict.fromkeys(episode.info, 1))
        return summary

    def add(self, later: "EpisodeSummary") -> None:
        self.count += later.count
        self.returns = (self.returns + later.returns)[-RECENT_EPISODES:]
        self.lengths = (self.lengths + later.lengths)[-RECENT_EPISODES:]
        self._add_info(later.info_sums, later.info_counts)

    @property
    def mean_return(self) -> float | None:
        return fmean(self.returns) if self.returns else None

    @property
    def mean_length(self) -> float | None:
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


@dataclass
class Tally:
    steps: int = 0
    stale_steps: int = 0  # of those, masked for their lag
    seconds: float = 0.0
    version: int = 0  # batches learned from
    episodes: EpisodeSummary = field(default_factory=EpisodeSummary)
