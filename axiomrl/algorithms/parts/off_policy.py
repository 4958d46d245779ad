"""The update that fills a replay from the envs, and learns from it.

Each env step that goes into the replay earns `replay_ratio` gradient steps, so the ratio holds at any speed.
A slow learner keeps the workers' slots and makes them wait. Slow workers make the learner wait.
"""

import logging
import math
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from axiomrl.algorithms.addons.addon import ReplayAddon
from axiomrl.algorithms.addons.her import HindsightReplay, needs_goals
from axiomrl.algorithms.addons.symmetry import MirroredReplay
from axiomrl.algorithms.parts.base import never
from axiomrl.algorithms.parts.critic_scales import CriticScales
from axiomrl.algorithms.parts.from_replay import Drawn, FromReplay, Measured
from axiomrl.algorithms.parts.optimizer import Optimizer
from axiomrl.algorithms.parts.returns import clip_rewards
from axiomrl.config.own_settings import Uses
from axiomrl.config.settings import Config, is_set
from axiomrl.device.graphs import Graphed
from axiomrl.envs.adapters.infos import info_field
from axiomrl.envs.spaces.layout import Fields, Layout
from axiomrl.envs.spaces.observations import TASK
from axiomrl.models.carry import STAND_IN
from axiomrl.models.policy import Policy, Tensors
from axiomrl.replay.store import Minibatch, Replay, n_step_return

log = logging.getLogger(__name__)
# The nearest class that defines any of these names decides whether rewards are scaled.
DECIDE_THE_UNIT = {"scales_rewards", "learn", "fit", "fit_critics"}


class OffPolicy(FromReplay):
    """Adds each batch of trajectories to its `replay`, and learns from that. A subclass gives `learn`.

    With `scales_rewards`, `learn` gets rewards divided by the policy's `reward_unit`, which follows their
    size. Each critic then needs a method `value_parameters`, so that it can be rescaled as the unit moves.
    A subclass that overrides `learn`, `fit` or `fit_critics` gets the env's own rewards, unless it sets
    `scales_rewards` again.
    """

    learns_from = "replay"
    uses = Uses(
        "replay_size",
        "replay_ratio",
        "learning_starts",
        "save_replay",
        "hindsight",
        "hindsight_share",
        "dataset_share",
        "symmetry",
        "symmetry_samples",
    )
    scales_rewards = False
    # The add-on that each setting turns on. Add-ons see a batch in this order.
    addon_types: ClassVar[Mapping[str, Callable[[Any], ReplayAddon]]] = {
        "hindsight": HindsightReplay,
        "symmetry": MirroredReplay,
    }

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        nearest = next(vars(base) for base in cls.__mro__ if vars(base).keys() & DECIDE_THE_UNIT)
        if "scales_rewards" not in nearest:
            cls.scales_rewards = False

    def __init__(self, policy: Any, settings: Config) -> None:
        super().__init__(policy, settings)
        self._owed = 0.0  # gradient steps that were earned, and have yet to be made
        self._paid_steps: int | None = None  # the env steps that are counted in `_owed` already
        self._furthest = 0.0  # the highest progress; raising --total-steps must not bring exploration back
        self._addons = [make(self) for name, make in self.addon_types.items() if is_set(settings, name)]
        self._critic_scales = CriticScales(policy, self._private)
        if not self.scales_rewards:
            self._critic_scales.use_env_units()

    @cached_property
    def replay(self) -> Replay:  # type: ignore[override]
        """Made on first use, since the algorithm that `retuned` returns takes over the old replay."""
        settings = self.settings
        device = "cpu" if settings.replay_device == "cpu" else self.device
        return Replay(
            self.policy.layout,
            settings.replay_size,
            settings.frame_stack,
            settings.prioritized,
            device,
            self.stored_fields(self.policy, settings),
            self.carries(self.policy, settings),
        )

    @classmethod
    def replay_bytes(cls, policy: Policy, settings: Config) -> int:
        """The memory that its replay takes once it is full."""
        stored = cls.stored_fields(policy, settings), cls.carries(policy, settings)
        return Replay.size_in_bytes(policy.layout, settings.replay_size, settings.frame_stack, *stored)

    @classmethod
    def stored_fields(cls, policy: Policy, settings: Config) -> Fields:
        """The further fields that its replay keeps: extra fields, infos, and a flag that a core needs."""
        of_infos: Fields = dict.fromkeys(map(info_field, settings.info_fields), ((), "float32"))
        return (
            cls.extra_field_shapes(policy)
            | of_infos
            | ({STAND_IN: ((), "bool")} if cls.burns_in(settings) else {})
        )

    @classmethod
    def refusal(cls, layout: Layout, settings: Config) -> str:
        if settings.hindsight and cls.drawn_steps(settings):
            cause = " with --rnn" * (settings.rnn != "none")
            return f"learns from sequences{cause}, whose goals --hindsight cannot replace"
        return needs_goals(layout) if settings.hindsight else ""

    def exploration(self, progress: float) -> float:
        """Epsilon: the chance of a random action at this share of the run, once learning has begun."""
        return 0

    def update(self, batch: Tensors, progress: float, should_stop: Callable[[], bool] = never) -> Tensors:
        settings = self.settings
        self._earn_steps()
        stored = batch
        for addon in self._addons:
            stored = addon.to_store(stored, progress)
        self._graphed_add(stored)
        # A GPU's count is copied without waiting for it, so the next update is the first to see it.
        self._steps_on_host.copy_(self.replay.step_count, non_blocking=True)
        if self.replay.device.type == "cpu":
            self._earn_steps()
        block = self._block_size(settings.replay_ratio * batch["final"][:-1].numel())
        steps = int(self._owed) // block * block if self._graphed_block.is_on else int(self._owed)
        self._owed -= steps
        statistics = self._train_on_replay(steps, block, progress, should_stop)
        self._furthest = max(self._furthest, progress)
        is_random = not (self.gradient_steps or self._starts_warm)
        self.policy.head.exploration.fill_(1 if is_random else self.exploration(self._furthest))
        statistics["exploration"] = self.policy.head.exploration.clone()
        statistics |= self.policy.task_scales.statistics() if self.policy.task_scales else {}
        return statistics | self._critic_scales.statistics()

    def take_env_attributes(self, attributes: dict[str, tuple[int, Any]], version: int) -> None:
        for addon in self._addons:
            addon.take_env_attributes(attributes, version)

    def review(self, statistics: dict[str, float]) -> None:
        self._critic_scales.review(statistics)

    def fit_critics(self, optimizer: Optimizer, batch: Minibatch, features: Tensor, target: Tensor) -> Tensor:
        """Makes a step of the policy's twin critics towards targets [N]. Returns their mean errors [N]."""
        errors = self.policy.critics(features, batch.action) - target
        loss = (batch.weight * errors.square()).mean()
        self.descend(optimizer, loss, value_loss=loss, value=target.mean())
        return errors.detach().abs().mean(0)

    def retuned(self, **settings: Any) -> Self:
        successor = super().retuned(**settings)
        successor.replay = self.replay
        successor._paid_steps = self._paid_steps
        return successor

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict() | {"owed": self._owed, "furthest": self._furthest}
        for addon in self._addons:
            state |= addon.state_dict()
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._owed = state["owed"]
        self._furthest = state["furthest"]
        for addon in self._addons:
            addon.load_state_dict(state)

    @property
    def _starts_warm(self) -> bool:
        return any(optimizer.warmup for optimizer in self._optimizers)

    @cached_property
    def _steps_on_host(self) -> Tensor:
        steps = torch.zeros((), dtype=torch.int64, pin_memory=self.replay.device.type == "cuda")
        return steps.copy_(self.replay.step_count)

    @property
    def _draws_in_graph(self) -> bool:
        return self._replay_is_here and not any(addon.draws_on_host for addon in self._addons)

    def _read(self, replay: Replay, places: Tensor, correction: Tensor) -> Drawn:
        drawn = super()._read(replay, places, correction)
        if isinstance(drawn, Minibatch):
            for addon in self._addons:
                drawn = addon.drawn(replay, places, drawn)
        return drawn

    def _learn_in_turn(self, drawn: Drawn, phase: int) -> tuple[Any, Measured]:
        """The replay holds the env's own rewards. They are scaled here, just before `learn` gets them."""
        if by_task := self.policy.task_scales:
            drawn = _with_rewards(drawn, lambda rewards, rows: by_task(rewards, rows[TASK]))
        if (unit := self._critic_scales.unit) is None:
            return super()._learn_in_turn(drawn, phase)
        if self.scales_rewards:
            self._critic_scales.follow(*self._weighted_rewards(drawn))
        in_units = _with_rewards(drawn, lambda rewards, _: unit(rewards))
        errors, (sums, counts) = super()._learn_in_turn(in_units, phase)
        if "value" in sums:
            sums["value"] = unit.restore(sums["value"])
        return errors, (sums, counts)

    def _weighted_rewards(self, drawn: Drawn) -> tuple[Tensor, Tensor]:
        """All rewards [N] that `learn` may be given, and their importance weights [N]."""
        if isinstance(drawn, Minibatch):
            return drawn.reward, drawn.weight
        steps = self.settings.n_step if self._burns_in else 1
        rewards, valid = (drawn[name].unfold(0, steps, 1).movedim(-1, 0) for name in ("reward", "valid"))
        returns, _ = n_step_return(rewards, valid, self.settings.gamma)
        return returns.flatten(), (drawn["weight"] * valid[0]).flatten()

    def _earn_steps(self) -> None:
        """Adds the gradient steps that the replay's new env steps are worth to those that are owed."""
        steps = int(self._steps_on_host) // math.prod(addon.copies for addon in self._addons)
        if self._paid_steps is not None:
            earning = steps - max(self._paid_steps, self.settings.learning_starts)
            self._owed += self.settings.replay_ratio * max(0, earning)
        self._paid_steps = steps

    @cached_property
    def _graphed_add(self) -> Callable[[Tensors], None] | Graphed:
        if not (self._replay_is_here and self._graphed_block.is_on):
            return self._add_to_replay
        # Checked once, since a second trial would overwrite rows that cannot be put back.
        return self._graphed(self._add_to_replay, "the replay", [], self.replay.index_state, [], replays=1)

    def _add_to_replay(self, batch: Tensors) -> None:
        rewards = batch["reward"]
        limit = self.settings.reward_clip
        # A limit that follows a schedule is a tensor on the learner's device, where the batch may not be.
        limit = limit.to(rewards.device) if isinstance(limit, Tensor) else limit
        clipped = batch | {"reward": clip_rewards(rewards, limit)}
        if self._burns_in and STAND_IN not in batch:
            clipped[STAND_IN] = torch.zeros_like(batch["final"])
        self.replay.add({name: values.to(self.replay.device) for name, values in clipped.items()})
        if scales := self.policy.task_scales:
            rows = (clipped[name].to(self.device) for name in ("reward", TASK, "valid", "terminated"))
            scales.observe(*rows, self.settings.gamma)
        if self.settings.normalize_obs or self._replay_is_here:
            batch = {name: values.to(self.device) for name, values in batch.items()}
            self.policy.observe(batch)
            for addon in self._addons:
                addon.observe(batch)


def _with_rewards(drawn: Drawn, change: Callable[[Tensor, Tensors], Tensor]) -> Drawn:
    """Replaces the rewards of transitions or of sequences by `change(rewards, rows)`."""
    if isinstance(drawn, Minibatch):
        return drawn._replace(reward=change(drawn.reward, drawn.rows))
    return drawn | {"reward": change(drawn["reward"], drawn)}


def needs_bounded_box(layout: Layout, simulator: bool | None = False) -> str:
    """A `refusal` for an algorithm that takes only Box actions with finite bounds.

    A `simulator` may have no bounds, since simulators expect actions of about -1 to 1, and scale them.
    """
    if layout.actions.choice_sizes:
        return "needs Box actions, and cannot learn discrete ones; try --algo dqn or appo"
    if all(part.is_bounded for part in layout.actions.parts):
        return ""
    if simulator:
        log.info("The simulator's actions have no bounds, so this algorithm keeps them from -1 to 1.")
        return ""
    is_integer = any(part.unlimited for part in layout.actions.parts)
    return "needs Box actions with finite bounds" + ", inside the limits of their dtype" * is_integer
