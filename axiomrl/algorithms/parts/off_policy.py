"""The update that fills a replay from the envs, and learns from it.

A batch of trajectories goes into the replay, and earns `replay_ratio` gradient steps for each of its steps.
So a slow learner holds the workers back, as it keeps their slots, and slow workers leave the learner waiting.
"""

import logging
from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from axiomrl.algorithms.parts.from_replay import FromReplay, Measured, Minibatch
from axiomrl.algorithms.parts.hindsight import Hindsight, needs_goals
from axiomrl.algorithms.parts.optimizer import Optimizer
from axiomrl.algorithms.parts.returns import clip_rewards
from axiomrl.config.settings import Config
from axiomrl.device.graphs import Graphed
from axiomrl.envs.layout import Layout
from axiomrl.models.policy import Tensors
from axiomrl.models.value_scales import ABSURD, RewardUnit
from axiomrl.replay.store import Replay

log = logging.getLogger(__name__)
MOST_CLIPPED = 0.02  # of a distribution of returns, without a warning


class OffPolicy(FromReplay):
    """Adds each batch of trajectories to its `replay`, and learns from that. A subclass gives `learn`."""

    learns_from = "replay"
    takes = frozenset({"hindsight"})

    def __init__(self, policy: Any, settings: Config) -> None:
        super().__init__(policy, settings)
        self._owed = 0.0  # gradient steps that were earned, and have yet to be made
        self._paid_steps: int | None = None  # the replay's steps that have earned theirs
        self._furthest = 0.0  # share of the run; raising --total-steps must not bring exploration back
        # A policy of the user's has its values in the env's units.
        own = RewardUnit(legacy=True).to(self.device)
        self._unit: RewardUnit = getattr(policy, "reward_unit", own)
        self._absurd = torch.zeros((), device=self.device)
        self._warned: set[str] = set()

    @cached_property
    def replay(self) -> Replay:  # type: ignore[override]
        """Made on first use, since a successor takes over that of the algorithm before it."""
        settings, extra = self.settings, self.extra_field_shapes(self.policy)
        device = "cpu" if settings.replay_device == "cpu" else self.device
        return Replay(
            self.policy.layout,
            settings.replay_size,
            settings.frame_stack,
            settings.prioritized,
            device,
            extra,
        )

    @classmethod
    def refusal(cls, layout: Layout, settings: Config) -> str:
        return needs_goals(layout) if settings.hindsight else ""

    def exploration(self, progress: float) -> float:
        """Epsilon: the chance of a random action at this share of the run, once learning has begun."""
        return 0

    def update(self, batch: Tensors, progress: float, should_stop: Callable[[], bool] = bool) -> Tensors:
        settings = self.settings
        self._earn_steps()
        self._graphed_add(batch)
        # From a GPU the count comes without a wait, and so in time only for the next update.
        self._steps_on_host.copy_(self.replay.step_count, non_blocking=True)
        if self.replay.device.type == "cpu":
            self._earn_steps()
        block = self._block_size(settings.replay_ratio * batch["final"][:-1].numel())
        steps = int(self._owed) // block * block if self._graphed_block.is_on else int(self._owed)
        self._owed -= steps
        statistics = self._train_on_replay(steps, block, progress, should_stop)
        self._furthest = max(self._furthest, progress)
        self.policy.head.exploration.fill_(self.exploration(self._furthest) if self.gradient_steps else 1)
        return statistics | {
            "exploration": self.policy.head.exploration.clone(),
            "absurd_rewards": self._absurd,
        }

    def review(self, statistics: dict[str, float]) -> None:
        if statistics.pop("absurd_rewards", 0):
            self._warn_once(
                f"A reward was over {ABSURD} times the size of those that recur. It counts as that much at "
                "most, unless such rewards come to recur too."
            )
        if statistics.get("clipped_returns", 0) > MOST_CLIPPED:
            self._warn_once(
                "Returns have outgrown --value-limit, so better ones all look alike. Start again with more."
            )

    def fit_critics(self, optimizer: Optimizer, batch: Minibatch, features: Tensor, target: Tensor) -> Tensor:
        """Makes a step of the policy's twin critics towards targets [N]. Returns their mean errors [N]."""
        errors = self.policy.critics(features, batch.action) - target
        loss = (batch.weight * errors.square()).mean()
        self.descend(optimizer, loss, value_loss=loss, value=target.mean())
        return errors.detach().abs().mean(0)

    def retuned(self, **settings: Any) -> Self:
        successor = super().retuned(**settings)
        successor.replay, successor._paid_steps = self.replay, self._paid_steps
        return successor

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"owed": self._owed, "furthest": self._furthest}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._owed, self._furthest = state["owed"], state.get("furthest", 0.0)

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning(message)

    @cached_property
    def _steps_on_host(self) -> Tensor:
        steps = torch.zeros((), dtype=torch.int64, pin_memory=self.replay.device.type == "cuda")
        return steps.copy_(self.replay.step_count)

    @property
    def _draws_in_graph(self) -> bool:
        return self._replay_is_here and not self.settings.hindsight

    @cached_property
    def _hindsight(self) -> Hindsight:
        return Hindsight.of(self._given)

    def _draw_block(self, uniform: Tensor, correction: Tensor) -> tuple[Tensor, Minibatch]:
        places, drawn = super()._draw_block(uniform, correction)
        if self.settings.hindsight:
            drawn = self._hindsight.relabelled(
                self.replay, places, drawn, self.settings, torch.rand_like(uniform)
            )
        return places, drawn

    def _learn_in_turn(self, drawn: Minibatch, phase: int) -> tuple[Any, Measured]:
        reward = self._unit(drawn.reward, self.settings.n_step)
        errors, (sums, counts) = super()._learn_in_turn(drawn._replace(reward=reward), phase)
        if "value" in sums:
            sums["value"] = self._unit.restore(sums["value"])
        return errors, (sums, counts)

    def _earn_steps(self) -> None:
        steps = int(self._steps_on_host)
        earning = steps - max(
            steps if self._paid_steps is None else self._paid_steps, self.settings.learning_starts
        )
        self._owed, self._paid_steps = self._owed + self.settings.replay_ratio * max(0, earning), steps

    @cached_property
    def _graphed_add(self) -> Callable[[Tensors], None] | Graphed:
        if not (self._replay_is_here and self._graphed_block.is_on):
            return self._add_to_replay
        # Checked once, since a second trial would overwrite rows that cannot be put back.
        changes = [*self.replay.index_state, self._absurd]
        return self._graphed(self._add_to_replay, "the replay", [], changes, [], replays=1)

    def _add_to_replay(self, batch: Tensors) -> None:
        clipped = batch | {"reward": clip_rewards(batch["reward"], self.settings.reward_clip)}
        self.replay.add({name: each.to(self.replay.device) for name, each in clipped.items()})
        rewards, valid = (clipped[name].to(self.device) for name in ("reward", "valid"))
        self._absurd += self._unit.observe(rewards, valid, self.settings.learning_starts)
        if self.settings.normalize_obs or self._replay_is_here:
            self.policy.observe({name: each.to(self.device) for name, each in batch.items()})


def needs_bounded_box(layout: Layout, simulator: bool | None = False) -> str:
    """A `refusal` for an algorithm that takes only Box actions with finite bounds.

    A `simulator` may leave its bounds open, since those scale actions of about -1 to 1 themselves.
    """
    if layout.actions.choice_sizes:
        return "needs Box actions, and cannot learn discrete ones; try --algo dqn or appo"
    if all(part.is_bounded for part in layout.actions.parts):
        return ""
    if simulator:
        log.info("The simulator's actions have no bounds, so this algorithm keeps them from -1 to 1.")
    return "" if simulator else "needs Box actions with finite bounds"
