"""Self-play: freezes past versions, rates them, and has the learner meet most often those that beat it."""

from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any

import torch

from axiomrl.algorithms.parts.base import Algorithm
from axiomrl.config.settings import Config
from axiomrl.envs.spaces.policy_map import PolicyMap
from axiomrl.learner.trainer import Trainer
from axiomrl.models.policy import Tensors
from axiomrl.models.weights import completed
from axiomrl.shared.counters import Counters, EpisodeSummary, has_crossed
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
        for saved in state.get("pool", ()):
            self._admit(Opponent(**saved))
        self.after_update([], counters)

    def after_update(self, episodes: list[EpisodeSummary], counters: Counters) -> None:
        self._rate([game for ended in episodes for game in ended.games.items() if game[0] in self._pool])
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

    def _rate(self, games: list[tuple[int, tuple[int, float]]]) -> None:
        surprise = 0.0
        for number, (count, total) in games:
            opponent = self._pool[number]
            surprise += total - count / (1 + 10 ** ((opponent.rating - self._rating) / ELO_SCALE))
            opponent.score += (1 - SCORE_MEMORY**count) * (total / count - opponent.score)
        played = sum(count for _, (count, _) in games)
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
