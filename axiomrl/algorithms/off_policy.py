"""The update that learns from replay. Each algorithm supplies one gradient step.

A batch of trajectories goes into the replay, and earns `replay_ratio` gradient steps for each of its steps.
So a slow learner holds the workers back, as it keeps their slots, and slow workers leave the learner waiting.
"""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from axiomrl.algorithms.base import Algorithm, Source
from axiomrl.algorithms.optimizer import Optimizer
from axiomrl.buffers.replay import Replay
from axiomrl.config.settings import Config
from axiomrl.envs.layout import Layout
from axiomrl.models.policy import Tensors

Module = TypeVar("Module", bound=nn.Module)
MOST_DRAWN_TOGETHER, MOST_DRAWN_BYTES = 16, 4_000_000  # minibatches; one draw costs little more than another
FIRST_CORRECTION = 0.4  # the exponent of the importance weights, which rises to 1 (Schaul et al. 2016)


class Minibatch(NamedTuple):
    """As replay's Transitions, [N, ...]."""

    rows: Tensors
    action: Tensor
    reward: Tensor
    discount: Tensor
    next_rows: Tensors
    weight: Tensor  # makes up for priorities


class OffPolicy(Algorithm):
    learns_from: ClassVar[Source] = "replay"
    requires: ClassVar[dict[str, Any]] = {"rnn": "none", "cuda_graphs": False, "extra_loss": None}

    def __init__(self, policy: Any, settings: Config) -> None:
        super().__init__(policy, settings)
        rows = (
            settings.replay_size if self.learns_from == "replay" else 1
        )  # a dataset comes as one of its own
        self.replay = Replay(policy.layout, rows, settings.frame_stack, settings.prioritized)
        self._optimizers: list[Optimizer] = []
        self._private = nn.ModuleList()  # networks that the policy does not hold
        self._followed: list[Tensor] = []
        self._following: list[Tensor] = []
        self._measured: dict[str, list[Tensor]] = defaultdict(list)
        self._owed = 0.0
        self._row_bytes = sum(rows.nbytes for rows in policy.layout.empty_rows(1).values())

    @classmethod
    def refusal(cls, layout: Layout, settings: Config) -> str:
        return "has no divergence for --lr-schedule kl to steer by" if settings.lr_schedule == "kl" else ""

    @abstractmethod
    def learn(self, batch: Minibatch) -> Tensor:
        """One gradient step. Returns each row's error, which sets its priority."""

    def exploration(self, progress: float) -> float:
        """The chance of a random action, once learning has begun."""
        return 0

    def optimizer_of(self, *modules: nn.Module) -> Optimizer:
        """The first one's steps are the algorithm's."""
        self._optimizers.append(Optimizer(nn.ModuleList(modules), self.settings))
        return self._optimizers[-1]

    def own(self, module: Module) -> Module:
        """Keeps it in checkpoints."""
        self._private.append(module.to(self.device))
        return module

    def target_of(self, module: Module) -> Module:
        """A copy that `move_targets` moves towards it."""
        target = self.own(deepcopy(module).requires_grad_(False))
        self._followed += module.parameters()
        self._following += target.parameters()
        return target

    @torch.no_grad()
    def move_targets(self) -> None:
        torch._foreach_lerp_(self._following, self._followed, self.settings.target_rate)

    def descend(self, optimizer: Optimizer, loss: Tensor, **statistics: Tensor) -> None:
        self._measured["gradient_norm"].append(optimizer.step(loss))
        for name, value in statistics.items():
            self._measured[name].append(value.detach())

    @property
    def gradient_steps(self) -> int:
        return self._optimizers[0].steps

    def update(self, batch: Tensors, progress: float, should_stop: Callable[[], bool] = bool) -> Tensors:
        before = self.replay.steps
        self._remember(batch)
        self.policy.observe(batch)
        self._owed += self.settings.replay_ratio * max(
            0, self.replay.steps - max(before, self.settings.learning_starts)
        )
        count, self._owed = divmod(self._owed, 1)
        statistics = self._practise(int(count), progress, should_stop)
        self.policy.head.exploration.fill_(self.exploration(progress) if self.gradient_steps else 1)
        return statistics | {"exploration": self.policy.head.exploration.clone()}

    def retuned(self, **settings: Any) -> Self:
        successor = super().retuned(**settings)
        successor.replay = self.replay
        return successor

    def state_dict(self) -> dict[str, Any]:
        optimizers = [each.state_dict() for each in self._optimizers]
        return super().state_dict() | {
            "optimizers": optimizers,
            "private": self._private.state_dict(),
            "owed": self._owed,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._private.load_state_dict(state["private"])
        for optimizer, saved in zip(self._optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(saved)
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

    def _practise(self, count: int, progress: float, should_stop: Callable[[], bool]) -> Tensors:
        for optimizer in self._optimizers:
            optimizer.schedule(progress)
        chance = np.random.default_rng([self.settings.seed, self.gradient_steps])
        most = min(
            MOST_DRAWN_TOGETHER, 1 + MOST_DRAWN_BYTES // (self._row_bytes * (self.settings.batch_size or 1))
        )
        for done in range(0, count, most):
            if should_stop():
                break
            self._draw_and_learn(min(most, count - done), progress, chance)
        measured = {name: torch.stack(values) for name, values in self._measured.items()}
        self._measured.clear()
        zero = torch.zeros((), device=self.device)
        skipped = (~measured.get("gradient_norm", zero).isfinite()).sum().float()
        means = {name: values.mean() for name, values in measured.items()}
        return means | {"lr": zero + self._optimizers[0].lr, "skipped_steps": skipped}

    def _draw_and_learn(self, count: int, progress: float, chance: np.random.Generator) -> None:
        settings = self.settings
        drawn = self.replay.sample(
            count * (settings.batch_size or 1), settings.n_step, settings.gamma, chance
        )
        weights = np.ones_like(drawn.reward)
        if settings.prioritized:
            priorities = self.replay.priorities_of(drawn.numbers)
            weights = (priorities / priorities.min()) ** -(
                FIRST_CORRECTION + (1 - FIRST_CORRECTION) * progress
            )
        pieces = (self._split(each, count) for each in (*drawn[1:], weights))
        errors = [self.learn(Minibatch(*each)).detach() for each in zip(*pieces, strict=True)]
        if settings.prioritized:
            self.replay.note_errors(drawn.numbers, torch.cat(errors).cpu().numpy())

    def _split(self, arrays: Any, count: int) -> Iterator[Any]:
        if isinstance(arrays, dict):
            pieces = zip(*(self._split(each, count) for each in arrays.values()), strict=True)
            return (dict(zip(arrays, each, strict=True)) for each in pieces)
        return iter(torch.from_numpy(arrays).to(self.device).chunk(count))


def needs_bounded_box(layout: Layout) -> str:
    if layout.actions.choice_sizes:
        return "needs Box actions, and cannot learn discrete ones; try --algo dqn or appo"
    if not all(part.is_bounded for part in layout.actions.parts):
        return "needs Box actions with finite bounds"
    return ""
