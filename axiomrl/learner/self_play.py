"""Self-play: freezes past versions, rates them, and has the learner meet most often those that beat it."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any

import numpy as np
import torch

from axiomrl.algorithms.parts.base import Algorithm
from axiomrl.config.settings import Config
from axiomrl.envs.spaces.policy_map import PolicyMap
from axiomrl.learner.trainer import Trainer
from axiomrl.models.policy import Tensors
from axiomrl.models.weights import completed
from axiomrl.shared.counters import ENV, OPPONENT, SCORE, Counters, EpisodeSummary, has_crossed
from axiomrl.shared.weights import Opponents

ELO_SCALE, ELO_STEP = 400, 4  # Elo's scale, and the most that one game moves the rating
MOST_GAMES_AT_ONCE = 50  # more of them in one batch share that many steps, or the rating would overshoot
SCORE_MEMORY = 0.98  # per game
LEAST_PRIORITY = 0.02  # so that a beaten opponent is still met, in case the learner forgets how


@dataclass
class Opponent:
    number: int
    steps: int
    rating: float  # the learner's, when it was frozen
    weights: list[Tensors]  # of each policy, on the host
    score: float = 0.5  # the learner's recent mean against it


class Games:
    """Holds a game's result back until all that began as early have ended, since short games end first."""

    def __init__(self) -> None:
        self._update = 0
        self._began: dict[int, int] = {}  # for each env, the update in which its present game began
        self._scores: dict[tuple[int, int], list[float]] = defaultdict(list)  # by that update and opponent

    def take(self, episodes: list[EpisodeSummary], pool: Collection[int]) -> list[tuple[int, list[float]]]:
        """Adds an update's episodes. Returns the scores that now count, with their opponents in the pool."""
        self._update += 1
        for summary in episodes:
            self._began |= dict.fromkeys(summary.started, self._update)
            for env in summary.lost:
                self._began.pop(env, None)
            if OPPONENT in summary.names:
                games = np.column_stack([summary[ENV], summary[OPPONENT], summary[SCORE]])
                for env, opponent, score in games.tolist():
                    self._scores[self._began.get(int(env), self._update), int(opponent)].append(score)
                    self._began[int(env)] = self._update
        oldest = min(self._began.values(), default=0)
        over = sorted(key for key in self._scores if key[0] < oldest or key[1] not in pool)
        taken = [(opponent, self._scores.pop((began, opponent))) for began, opponent in over]
        return [(opponent, scores) for opponent, scores in taken if opponent in pool]


class SelfPlay(Trainer):
    """Keeps the pool of opponents between updates. `state` is that of a checkpoint."""

    def __init__(
        self,
        policy_map: PolicyMap,
        algorithms: list[Algorithm],
        shared: Opponents,
        config: Config,
        state: dict[str, Any],
        counters: Counters,
    ) -> None:
        super().__init__(policy_map, algorithms)
        self._shared = shared
        self._config = config
        self._rating: float = state.get("rating", 0.0)
        self._pool: dict[int, Opponent] = {}
        self._games = Games()
        for saved in state.get("pool", ()):
            self._admit(Opponent(**saved))
        self.after_update([], counters)

    def after_update(self, episodes: list[EpisodeSummary], counters: Counters) -> None:
        self._rate(self._games.take(episodes, self._pool))
        newest = max(self._pool, default=0)
        if not newest or has_crossed(self._pool[newest].steps, counters.steps, self._config.opponent_every):
            weights = [algorithm.policy.state_dict() for algorithm in self.algorithms]
            self._admit(Opponent(newest + 1, counters.steps, self._rating, weights))
        # Prioritised fictitious self-play (Vinyals et al. 2019).
        priorities = {number: (1 - rival.score) ** 2 + LEAST_PRIORITY for number, rival in self._pool.items()}
        scale = self._config.opponent_share / sum(priorities.values())
        self._shared.set_chances({number: scale * priority for number, priority in priorities.items()})

    def metrics(self) -> dict[str, float]:
        metrics = {
            "rating": self._rating,
            "opponent_score": fmean(opponent.score for opponent in self._pool.values()),
        }
        for age, opponent in enumerate(reversed(self._pool.values()), 1):
            metrics |= {f"opponent/{age}/{name}": getattr(opponent, name) for name in ("rating", "score")}
        return metrics

    def state_dict(self) -> dict[str, Any]:
        return {"rating": self._rating, "pool": [asdict(opponent) for opponent in self._pool.values()]}

    def _rate(self, games: list[tuple[int, list[float]]]) -> None:
        surprise = 0.0
        for number, scores in games:
            count, total = len(scores), sum(scores)
            opponent = self._pool[number]
            surprise += total - count / (1 + 10 ** ((opponent.rating - self._rating) / ELO_SCALE))
            opponent.score += (1 - SCORE_MEMORY**count) * (total / count - opponent.score)
        played = sum(len(scores) for _, scores in games)
        self._rating += ELO_STEP * surprise / max(1, played / MOST_GAMES_AT_ONCE)

    def _admit(self, opponent: Opponent) -> None:
        self._pool.pop(opponent.number - self._shared.weights.kept, None)
        self._pool[opponent.number] = opponent
        for place, algorithm in enumerate(self.algorithms):
            stored = completed(algorithm.policy, opponent.weights[place])
            opponent.weights[place] = {
                name: stored[name].to("cpu", copy=True) for name in algorithm.policy.state_dict()
            }
        vector = torch.cat([tensor.flatten().float() for own in opponent.weights for tensor in own.values()])
        self._shared.weights.publish(opponent.number, vector.numpy())
