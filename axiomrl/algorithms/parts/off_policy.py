"""The update that fills a replay from the envs, and learns from it.

A batch of trajectories goes into the replay, and earns `replay_ratio` gradient steps for each of its steps.
So a slow learner holds the workers back, as it keeps their slots, and slow workers leave the learner waiting.
"""

import logging
from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import cached_property
from itertools import chain
from typing import Any, Self

import torch
from torch import Tensor, nn

from axiomrl.algorithms.addons.goal_rules import Endings
from axiomrl.algorithms.addons.her import Hindsight, needs_goals, observe_goals
from axiomrl.algorithms.addons.symmetry import Symmetry
from axiomrl.algorithms.parts.base import never
from axiomrl.algorithms.parts.from_replay import Drawn, FromReplay, Measured
from axiomrl.algorithms.parts.optimizer import Optimizer
from axiomrl.algorithms.parts.returns import clip_rewards
from axiomrl.config.own_settings import Uses
from axiomrl.config.settings import Config
from axiomrl.device.graphs import Graphed
from axiomrl.envs.adapters.infos import info_field
from axiomrl.envs.spaces.layout import Fields, Layout
from axiomrl.envs.spaces.observations import TASK
from axiomrl.models.carry import STAND_IN
from axiomrl.models.heads.atoms import Atoms
from axiomrl.models.policy import Policy, Tensors
from axiomrl.models.value_scales import RewardUnit
from axiomrl.replay.store import Minibatch, Replay, n_step_return

log = logging.getLogger(__name__)
DECIDE_THE_UNIT = {"scales_rewards", "learn", "fit", "fit_critics"}


class OffPolicy(FromReplay):
    """Adds each batch of trajectories to its `replay`, and learns from that. A subclass gives `learn`.

    With `scales_rewards`, `learn` gets rewards in units of the policy's `reward_unit`, which follows their
    size. Each critic then needs a method `value_parameters`, as ours have, to keep its values as that moves.
    A subclass that overrides a method which is given rewards gets the env's own, unless it sets that itself.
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

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        nearest = next(vars(base) for base in cls.__mro__ if vars(base).keys() & DECIDE_THE_UNIT)
        if "scales_rewards" not in nearest:
            cls.scales_rewards = False

    def __init__(self, policy: Any, settings: Config) -> None:
        super().__init__(policy, settings)
        self._owed = 0.0  # gradient steps that were earned, and have yet to be made
        self._paid_steps: int | None = None  # the replay's steps that have earned theirs
        self._furthest = 0.0  # share of the run; raising --total-steps must not bring exploration back
        self._endings = Endings()  # what hindsight has seen of them
        self._symmetry = Symmetry(self) if settings.symmetry else None
        self._unit: RewardUnit | None = getattr(policy, "reward_unit", None)
        if self._unit is not None and not self.scales_rewards:  # its weights may come from a run that scaled
            for tensor in _in_value_units(_critics_in(policy)):
                tensor.detach().mul_(self._unit.size)
            self._unit.size.fill_(1)

    @cached_property
    def replay(self) -> Replay:  # type: ignore[override]
        """Made on first use, since a successor takes over that of the algorithm before it."""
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
        """What its replay keeps of a row, beside what any replay does. A core must skip a stand-in."""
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
        if settings.hindsight:
            self._hindsight.check(batch)
        self._earn_steps()
        symmetry = self._symmetry
        self._graphed_add(symmetry.prepared(symmetry.before_update(batch, progress)) if symmetry else batch)
        # From a GPU the count comes without a wait, and so in time only for the next update.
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
        return statistics | ({"shortfall": self._atoms[0].shortfall} if self._atoms else {})

    def take_env_attributes(self, attributes: dict[str, tuple[int, Any]], version: int) -> None:
        """Passes what callbacks have set on the envs to the one that hindsight asks."""
        if self.settings.hindsight:
            self._hindsight.take_attributes(attributes, version)

    def review(self, statistics: dict[str, float]) -> None:
        if statistics.pop("shortfall", 0) > 1:
            self._widen_atoms()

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
        own = {"owed": self._owed, "furthest": self._furthest, "endings": asdict(self._endings)}
        return super().state_dict() | own

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._owed = state["owed"]
        self._furthest = state["furthest"]
        vars(self._endings).update(state.get("endings", {}))

    @property
    def _starts_warm(self) -> bool:
        return any(optimizer.warmup for optimizer in self._optimizers)

    @cached_property
    def _critics(self) -> list[Any]:
        return _critics_in(self.policy, self._private)

    @cached_property
    def _atoms(self) -> list[Atoms]:
        return [critic.atoms for critic in self._critics if getattr(critic, "atoms", None)]

    @torch.no_grad()
    def _widen_atoms(self) -> None:
        own, *copies = self._atoms
        if own.widen():
            torch._foreach_zero_(list(chain(*(critic.value_parameters() for critic in self._critics))))
        for copy in copies:
            copy.load_state_dict(own.state_dict())

    @cached_property
    def _steps_on_host(self) -> Tensor:
        steps = torch.zeros((), dtype=torch.int64, pin_memory=self.replay.device.type == "cuda")
        return steps.copy_(self.replay.step_count)

    @property
    def _draws_in_graph(self) -> bool:
        return self._replay_is_here and not self.settings.hindsight

    @cached_property
    def _hindsight(self) -> Hindsight:
        return Hindsight.of(self._given, self.policy.layout, self._endings)

    def _read(self, replay: Replay, places: Tensor, correction: Tensor) -> Drawn:
        drawn = super()._read(replay, places, correction)
        if self.settings.hindsight and isinstance(drawn, Minibatch):
            return self._hindsight.relabelled(replay, places, drawn, self.settings)
        return drawn

    def _learn_in_turn(self, drawn: Drawn, phase: int) -> tuple[Any, Measured]:
        if scales := self.policy.task_scales:
            if isinstance(drawn, Minibatch):
                drawn = drawn._replace(reward=scales(drawn.reward, drawn.rows[TASK]))
            else:
                drawn = drawn | {"reward": scales(drawn["reward"], drawn[TASK])}
        if self._unit is None:
            return super()._learn_in_turn(drawn, phase)
        if self.scales_rewards:
            ratio = self._unit.rescale(*self._weighted_rewards(drawn))
            for tensor in _in_value_units(self._critics):
                tensor.detach().mul_(ratio)
        if isinstance(drawn, Minibatch):
            drawn = drawn._replace(reward=self._unit(drawn.reward))
        else:
            drawn = drawn | {"reward": self._unit(drawn["reward"])}
        errors, (sums, counts) = super()._learn_in_turn(drawn, phase)
        if "value" in sums:
            sums["value"] = self._unit.restore(sums["value"])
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
        steps = int(self._steps_on_host) // (self._symmetry.copies if self._symmetry else 1)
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
            if self.settings.hindsight:
                observe_goals(self.policy, batch)


def _critics_in(*networks: nn.Module) -> list[Any]:
    """Every module of those networks that gives values, once and in order."""
    modules = dict.fromkeys(module for network in networks for module in network.modules())
    return [module for module in modules if hasattr(module, "value_parameters")]


def _in_value_units(critics: list[Any]) -> Iterator[Tensor]:
    """The tensors to multiply so as to multiply all of those critics' values."""
    for critic in critics:
        atoms = getattr(critic, "atoms", None)
        yield from atoms.in_value_units if atoms else critic.value_parameters()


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
        return ""
    is_integer = any(part.unlimited for part in layout.actions.parts)
    return "needs Box actions with finite bounds" + ", inside the limits of their dtype" * is_integer
