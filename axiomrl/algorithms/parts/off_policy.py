"""The update that fills a replay from the envs, and learns from it.

A batch of trajectories goes into the replay, and earns `replay_ratio` gradient steps for each of its steps.
So a slow learner holds the workers back, as it keeps their slots, and slow workers leave the learner waiting.
"""

from collections.abc import Callable
from typing import Any, Self

from axiomrl.algorithms.parts.from_replay import FromReplay
from axiomrl.config.settings import Config
from axiomrl.envs.layout import Layout
from axiomrl.models.policy import Tensors
from axiomrl.replay.store import Replay


class OffPolicy(FromReplay):
    learns_from = "replay"

    def __init__(self, policy: Any, settings: Config) -> None:
        super().__init__(policy, settings)
        self.replay = Replay(policy.layout, settings.replay_size, settings.frame_stack, settings.prioritized)
        self._owed = 0.0

    def exploration(self, progress: float) -> float:
        """The chance of a random action, once learning has begun."""
        return 0

    def update(self, batch: Tensors, progress: float, should_stop: Callable[[], bool] = bool) -> Tensors:
        before = self.replay.steps
        self._remember(batch)
        self.policy.observe(batch)
        earning = self.replay.steps - max(before, self.settings.learning_starts)
        self._owed += self.settings.replay_ratio * max(0, earning)
        count, self._owed = divmod(self._owed, 1)
        statistics = self._practise(int(count), progress, should_stop)
        self.policy.head.exploration.fill_(self.exploration(progress) if self.gradient_steps else 1)
        return statistics | {"exploration": self.policy.head.exploration.clone()}

    def retuned(self, **settings: Any) -> Self:
        successor = super().retuned(**settings)
        successor.replay = self.replay
        return successor

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"owed": self._owed}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._owed = state["owed"]

    def _remember(self, batch: Tensors) -> None:
        arrays = {name: each.cpu().numpy() for name, each in batch.items()}
        columns = arrays.pop("column")[0].tolist()
        arrays["acted"] = ~arrays["final"] & (arrays.get("opponent", 0) == 0)  # however stale
        arrays["acted"][-1] = False
        if limit := self.settings.reward_clip:
            arrays["reward"] = arrays["reward"].clip(-limit, limit)
        for place, column in enumerate(columns):
            self.replay.add({name: array[:, place] for name, array in arrays.items()}, column)


def needs_bounded_box(layout: Layout) -> str:
    if layout.actions.choice_sizes:
        return "needs Box actions, and cannot learn discrete ones; try --algo dqn or appo"
    if not all(part.is_bounded for part in layout.actions.parts):
        return "needs Box actions with finite bounds"
    return ""
