"""Gradient steps on minibatches from a replay, however it was filled. Each algorithm supplies one step."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from axiomrl.algorithms.parts.base import OF_AN_ACTOR_CRITIC, OF_EPSILON, Algorithm
from axiomrl.config.settings import Config
from axiomrl.device.graphs import Graphed
from axiomrl.models.policy import Tensors
from axiomrl.replay.store import Replay

LONGEST_BLOCK, MOST_DRAWN_BYTES = 16, 4_000_000  # gradient steps whose rows are drawn together
FIRST_CORRECTION = 0.4  # the exponent of the importance weights, which rises to 1 (Schaul et al. 2016)
Measured = tuple[Tensors, dict[str, int]]  # the sum of each statistic, and of how many values


class Minibatch(NamedTuple):
    """N transitions for one gradient step. Every tensor is [N, ...]."""

    rows: Tensors  # observations, masks and the algorithm's extra fields
    action: Tensor
    reward: Tensor  # the discounted sum of up to n
    discount: Tensor  # of the value of `next_rows`; 0 if the episode terminated
    next_rows: Tensors
    weight: Tensor  # the importance weight, which makes up for priorities


class FromReplay(Algorithm):
    """Learns in blocks of gradient steps. A block, with its sampling, is one CUDA graph."""

    requires: ClassVar[dict[str, Any]] = {"rnn": "none", "extra_loss": None}
    unread = (
        OF_AN_ACTOR_CRITIC
        | OF_EPSILON
        | {"minibatches", "epochs", "gae_lambda", "expectile", "advantage_scale"}
    )
    replay: Replay

    def __init__(self, policy: Any, settings: Config) -> None:
        super().__init__(policy, settings)
        self._rows = settings.batch_size or 1  # in a minibatch
        self._row_bytes = sum(rows.nbytes for rows in policy.layout.empty_rows(1).values())
        self._zero = torch.zeros((), device=self.device)

    @abstractmethod
    def learn(self, batch: Minibatch) -> Tensor:
        """One gradient step. Returns each row's error [N], which sets its priority."""

    @property
    def gradient_steps(self) -> int:
        return self._optimizers[0].steps

    @property
    def steps_per_cycle(self) -> int:
        """After how many gradient steps `learn` repeats what it does. A graph holds whole cycles."""
        return 1

    def _block_size(self, usual_steps: float = LONGEST_BLOCK) -> int:
        """Gradient steps. A graph has no more than an update usually makes, lest they come in bursts."""
        most = min(LONGEST_BLOCK, 1 + MOST_DRAWN_BYTES // (self._row_bytes * self._rows))
        if not self._graphed_block.is_on:
            return most
        return max(1, int(min(most, usual_steps)) // self.steps_per_cycle) * self.steps_per_cycle

    def _train_on_replay(
        self, steps: int, block: int, progress: float, should_stop: Callable[[], bool]
    ) -> Tensors:
        """Makes that many gradient steps, and returns the means of their statistics."""
        for optimizer in self._optimizers:
            optimizer.schedule(progress)
        device = self.replay.device
        rng = torch.Generator(device if device.type == "cuda" else "cpu")
        rng.manual_seed(self.settings.seed + 1_000_003 * self.gradient_steps)
        correction = torch.full((), FIRST_CORRECTION + (1 - FIRST_CORRECTION) * progress, device=device)
        sums, counts = {"skipped_steps": self._zero}, Counter(skipped_steps=1)
        for done in range(0, steps, block):
            if should_stop():
                break
            size = (2, min(block, steps - done) * self._rows)
            uniform = torch.rand(size, generator=rng, dtype=torch.float64, device=device)
            added, counted = self._run_block(uniform, correction)
            before = [sums.get(name, self._zero) for name in added]
            sums |= zip(added, torch._foreach_add(before, list(added.values())), strict=True)
            counts.update(counted)
        means = torch._foreach_div(list(sums.values()), [counts[name] for name in sums])
        return dict(zip(sums, means, strict=True)) | {"lr": self._optimizers[0].lr_tensor.clone()}

    def _run_block(self, uniform: Tensor, correction: Tensor) -> Measured:
        phase = self.gradient_steps % self.steps_per_cycle  # a graph holds what `learn` does at one phase
        if self._draws_in_graph:
            return self._graphed_block((uniform, correction), phase)
        places, drawn = self._draw_block(uniform, correction)
        errors, measured = self._graphed_block(tree_map(lambda each: each.to(self.device), drawn), phase)
        if self.settings.prioritized:
            self.replay.update_priorities(places, errors.to(self.replay.device))
        return measured

    @property
    def _replay_is_here(self) -> bool:
        """A replay that is too large for the device is sampled on the host, outside the graph."""
        return self.replay.device.type == self.device.type

    @property
    def _draws_in_graph(self) -> bool:
        return self._replay_is_here

    @cached_property
    def _graphed_block(self) -> Graphed:
        function = self._draw_and_learn if self._draws_in_graph else self._learn_in_turn
        changes = self.replay.priority_state if self._draws_in_graph and self.settings.prioritized else []
        return self._graphed(
            function, "the update", self._optimizers, changes, [self, self.policy, self._private]
        )

    def _draw_and_learn(self, inputs: tuple[Tensor, Tensor], phase: int) -> Measured:
        places, drawn = self._draw_block(*inputs)
        errors, measured = self._learn_in_turn(drawn, phase)
        if self.settings.prioritized:
            self.replay.update_priorities(places, errors)
        return measured

    def _draw_block(self, uniform: Tensor, correction: Tensor) -> tuple[Tensor, Minibatch]:
        gamma = self.settings.gamma if self._replay_is_here else float(self.settings.gamma)
        places, *drawn = self.replay.sample(uniform, self.settings.n_step, gamma)
        priorities = self.replay.priorities_of(places)
        weights = (priorities / priorities.min()) ** -correction if self.settings.prioritized else priorities
        return places, Minibatch._make([*drawn, weights])

    def _learn_in_turn(self, drawn: Minibatch, phase: int) -> tuple[Any, Measured]:
        """Returns the errors of all rows, if they set priorities, and what was measured."""
        pieces = zip(*(_split(each, self._rows) for each in drawn), strict=True)
        errors = [self.learn(Minibatch(*each)).detach() for each in pieces]
        measured = self._take_measured()
        sums = {name: values.sum() for name, values in measured.items()}
        sums["skipped_steps"] = (~measured.get("gradient_norm", self._zero).isfinite()).sum()
        counts = {name: values.numel() for name, values in measured.items()}
        return torch.cat(errors) if self.settings.prioritized else None, (sums, counts)


def _split(tensors: Any, rows: int) -> Iterator[Any]:
    if isinstance(tensors, dict):
        pieces = zip(*(each.split(rows) for each in tensors.values()), strict=True)
        return (dict(zip(tensors, each, strict=True)) for each in pieces)
    return iter(tensors.split(rows))
