"""Population-based training (Jaderberg et al. 2017): the worst members copy the best, and vary them."""

import logging
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from axiomrl.algorithms.parts.base import Algorithm
from axiomrl.config.settings import Config
from axiomrl.envs.spaces.policy_map import PolicyMap
from axiomrl.errors import SettingsError
from axiomrl.learner.pbt_ranges import ranges_of
from axiomrl.learner.trainer import Trainer
from axiomrl.shared.counters import RECENT_EPISODES, Counters, EpisodeSummary, has_crossed
from axiomrl.shared.recent import RecentEpisodes

log = logging.getLogger(__name__)

REPLACED_SHARE = 0.25
EPISODES_CARRIED = 20  # from before a ranking into the next, which would otherwise rest on too few


@dataclass
class Member:
    """One member of a population: its settings over time, and its score."""

    # Its weights' whole past: from which step they were in which member, with which settings.
    schedule: list[dict[str, Any]]
    score: float | None = None  # the metric's mean over its recent episodes

    @property
    def settings(self) -> dict[str, Any]:
        """The values that it trains with now."""
        return self.schedule[-1]["settings"]


@dataclass
class Population:
    """What a checkpoint keeps of population-based training."""

    members: list[Member]
    changes: list[dict[str, Any]] = field(default_factory=list)
    ranked_at: int = 0

    @classmethod
    def drawn(cls, config: Config) -> "Population":
        """Draws each member's settings from the ranges. Raises SettingsError for a bad range or metric."""
        metric = config.population_metric.removeprefix("-")
        if metric not in ("episode_return", "episode_length") and not metric.startswith("info/"):
            raise SettingsError(
                f"population_metric must be episode_return, episode_length or info/KEY, not {metric!r}"
            )
        rng = np.random.default_rng(config.seed)
        ranges = ranges_of(config)
        draws = ({span.name: span.draw(rng) for span in ranges} for _ in range(config.population))
        return cls([Member([{"steps": 0, "member": at, "settings": own}]) for at, own in enumerate(draws)])

    @classmethod
    def load(cls, state: dict[str, Any]) -> "Population":
        return cls([Member(**member) for member in state["members"]], state["changes"], state["ranked_at"])

    def ranking(self, metric: str) -> list[int]:
        """The members' numbers: the best first, and those with no score last."""
        sign = 1 if metric.startswith("-") else -1
        scores = [member.score for member in self.members]
        return sorted(range(len(scores)), key=lambda at: (scores[at] is None, sign * (scores[at] or 0)))

    def record(self, metric: str) -> dict[str, Any]:
        """The content of population.json."""
        members = [{"score": member.score, "schedule": member.schedule} for member in self.members]
        return {
            "metric": metric,
            "best": self.ranking(metric)[0],
            "members": members,
            "changes": self.changes,
        }


class PBT(Trainer):
    """Trains every member's policies, and replaces the worst members between updates."""

    def __init__(
        self, policy_map: PolicyMap, algorithms: list[Algorithm], population: Population, config: Config
    ) -> None:
        super().__init__(policy_map, algorithms)
        self._population = population
        self._config = config
        self._metric = config.population_metric
        self._ranges = ranges_of(config)
        self._roles = len(policy_map.roles)
        self._has_warned = False
        self._recent = [RecentEpisodes() for _ in population.members]
        self._ended = [0] * len(population.members)  # each member's episodes since the last ranking

    def after_update(self, episodes: list[EpisodeSummary], counters: Counters) -> None:
        members = self._population.members
        ended = EpisodeSummary.joined(episodes)
        for index, (member, recent) in enumerate(zip(members, self._recent, strict=True)):
            recent.add(own := ended.of_member(index, len(members)))
            self._ended[index] += own.count
            if own.count:
                means = recent.means(min(self._ended[index] + EPISODES_CARRIED, RECENT_EPISODES))
                member.score = means.get(self._metric.removeprefix("-"), member.score)
        is_due = has_crossed(self._population.ranked_at, counters.steps, self._config.population_every)
        # A copy made at the very end could only be untried.
        if not is_due or counters.steps >= self._config.total_steps:
            return
        if all(member.score is not None for member in members):
            self._replace_the_worst(counters.steps, counters.version)
        elif not self._has_warned:
            log.warning("Ranking the population waits until each member has a value of %s.", self._metric)
            self._has_warned = True

    def metrics(self) -> dict[str, float]:
        metrics: dict[str, float] = {"best_member": self._population.ranking(self._metric)[0]}
        for index, member in enumerate(self._population.members):
            known: dict[str, Any] = member.settings | (
                {} if member.score is None else {"score": member.score}
            )
            metrics |= {f"member/{index}/{name}": value for name, value in known.items()}
        return metrics

    def state_dict(self) -> dict[str, Any]:
        return asdict(self._population)

    def _replace_the_worst(self, steps: int, version: int) -> None:
        rng = np.random.default_rng([self._config.seed, steps])
        members = self._population.members
        ranking = self._population.ranking(self._metric)
        count = max(1, int(REPLACED_SHARE * len(members)))
        scores = [member.score for member in members]
        self._ended = [0] * len(members)
        for worse in ranking[-count:]:
            better = members[source := int(rng.choice(ranking[:count]))]
            now = self._config.model_dump() | better.settings
            settings = {span.name: span.perturb(now[span.name], rng) for span in self._ranges}
            for role in range(self._roles):
                self.copy(source * self._roles + role, worse * self._roles + role, settings, version)
            step = {"steps": steps, "member": worse, "settings": settings}
            members[worse] = Member([*better.schedule, step], better.score)
            self._recent[worse].start_afresh({}, with_those_under_way=False)
            self._population.changes.append(step | {"copied": source, "scores": scores})
            varied = ", ".join(f"{name} {value:.4g}" for name, value in settings.items())
            log.info("Step %s: member %d copies member %d, with %s.", f"{steps:,}", worse, source, varied)
        self._population.ranked_at = steps
