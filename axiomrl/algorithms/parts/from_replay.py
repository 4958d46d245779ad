"""Gradient steps on minibatches from a replay, however it was filled. Each algorithm supplies one step."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from axiomrl.algorithms.parts.base import Algorithm
from axiomrl.algorithms.parts.optimizer import Optimizer
from axiomrl.config.settings import Config
from axiomrl.envs.layout import Layout
from axiomrl.models.policy import Tensors
from axiomrl.replay.store import Replay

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


class FromReplay(Algorithm):
    requires: ClassVar[dict[str, Any]] = {"rnn": "none", "cuda_graphs": False, "extra_loss": None}
    replay: Replay

    def __init__(self, policy: Any, settings: Config) -> None:
        super().__init__(policy, settings)
        self._optimizers: list[Optimizer] = []
        self._private = nn.ModuleList()  # networks that the policy does not hold
        self._followed: list[Tensor] = []
        self._following: list[Tensor] = []
        self._measured: dict[str, list[Tensor]] = defaultdict(list)
        self._rows = settings.batch_size or 1  # in a minibatch
        self._row_bytes = sum(rows.nbytes for rows in policy.layout.empty_rows(1).values())

    @classmethod
    def refusal(cls, layout: Layout, settings: Config) -> str:
        return "has no divergence for --lr-schedule kl to steer by" if settings.lr_schedule == "kl" else ""

    @abstractmethod
    def learn(self, batch: Minibatch) -> Tensor:
        """One gradient step. Returns each row's error, which sets its priority."""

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

    def state_dict(self) -> dict[str, Any]:
        optimizers = [each.state_dict() for each in self._optimizers]
        return super().state_dict() | {"optimizers": optimizers, "private": self._private.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._private.load_state_dict(state["private"])
        for optimizer, saved in zip(self._optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(saved)

    def _practise(self, count: int, progress: float, should_stop: Callable[[], bool]) -> Tensors:
        for optimizer in self._optimizers:
            optimizer.schedule(progress)
        rng = np.random.default_rng([self.settings.seed, self.gradient_steps])
        most = min(MOST_DRAWN_TOGETHER, 1 + MOST_DRAWN_BYTES // (self._row_bytes * self._rows))
        for done in range(0, count, most):
            if should_stop():
                break
            self._draw_and_learn(min(most, count - done), progress, rng)
        measured = {name: torch.stack(values) for name, values in self._measured.items()}
        self._measured.clear()
        zero = torch.zeros((), device=self.device)
        skipped = (~measured.get("gradient_norm", zero).isfinite()).sum().float()
        means = {name: values.mean() for name, values in measured.items()}
        return means | {"lr": zero + self._optimizers[0].lr, "skipped_steps": skipped}

    def _draw_and_learn(self, count: int, progress: float, rng: np.random.Generator) -> None:
        settings = self.settings
        drawn = self.replay.sample(count * self._rows, settings.n_step, settings.gamma, rng)
        weights = np.ones_like(drawn.reward)
        if settings.prioritized:
            priorities = self.replay.priorities_of(drawn.numbers)
            correction = FIRST_CORRECTION + (1 - FIRST_CORRECTION) * progress
            weights = (priorities / priorities.min()) ** -correction
        pieces = (self._split(each, count) for each in (*drawn[1:], weights))
        errors = [self.learn(Minibatch(*each)).detach() for each in zip(*pieces, strict=True)]
        if settings.prioritized:
            self.replay.note_errors(drawn.numbers, torch.cat(errors).cpu().numpy())

    def _split(self, arrays: Any, count: int) -> Iterator[Any]:
        if isinstance(arrays, dict):
            pieces = zip(*(self._split(each, count) for each in arrays.values()), strict=True)
            return (dict(zip(arrays, each, strict=True)) for each in pieces)
        return iter(torch.from_numpy(arrays).to(self.device).chunk(count))
