"""The actor that runs the torch policy, on any device."""

import math
from functools import partial
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from axiomrl.device.cuda import host_buffer, make_current
from axiomrl.device.graphs import Graphed
from axiomrl.device.precision import use_precision
from axiomrl.device.staging import Staging, Tensors
from axiomrl.envs.spaces.layout import Arrays, Fields
from axiomrl.models.carry import Memory
from axiomrl.models.policy import Policy
from axiomrl.models.weights import FlatWeights
from axiomrl.sampling.actor import MakeActor, compiled_actor
from axiomrl.sampling.pipeline import Pipeline
from axiomrl.shared.memory import stacked

SMALLEST_GRAPH = 16  # rows; each further graph has twice as many


class PolicyMaker(Protocol):
    """What acting needs of a run."""

    @property
    def algorithm(self) -> Any:
        """The algorithm's class, for its `extra_fields`."""

    def make_policy(self, index: int = 0) -> Policy:
        """Makes a policy to act with. Its weights will be replaced."""


def actor_maker(pipeline: Pipeline, maker: PolicyMaker) -> MakeActor:
    """Chooses the actor. Unpickling the result loads torch only if that actor needs it."""
    return compiled_actor if pipeline.acting_programs else partial(TorchActor, maker)


class TorchActor:
    """A call is one upload, one forward pass or graph, and one download. The carry stays on the device."""

    def __init__(
        self,
        maker: PolicyMaker,
        pipeline: Pipeline,
        index: int,
        fields: Fields,
        carry: Fields,
        most: int,
        device: str,
    ) -> None:
        self._fields = fields
        self._most = most
        self._device = torch.device(device)
        if not pipeline.config.serial:  # a serial run shares its process with the user's code
            torch.set_num_threads(1)
            make_current(device)
        self._policy = policy = maker.make_policy(index).to(device).eval().requires_grad_(False)
        if self._device.type == "cuda" and not pipeline.config.serial:
            use_precision(pipeline.config.precision)  # after the user's modules, which may set it too
        self._algorithm = maker.algorithm
        self._extra = pipeline.extra_fields
        self._memory = Memory(carry, most, torch.zeros((), device=device))
        self._flat = FlatWeights(policy)
        self._incoming = host_buffer(self._flat.size, dtype=torch.float32, device=self._device)
        self.weights = self._incoming.numpy()
        self._stagings = {most: Staging(stacked(fields, most), self._device)}

        shapes = [(policy.layout.actions.size,), (), *(shape for shape, _ in self._extra.values())]
        sizes = list(map(math.prod, shapes))
        self._outgoing = host_buffer(most, sum(sizes), dtype=torch.float32, device=self._device)
        pieces = np.split(self._outgoing.numpy(), np.cumsum(sizes), 1)
        self._results = [piece.reshape(most, *shape) for piece, shape in zip(pieces, shapes, strict=False)]

        code = [policy, *([self._algorithm] if self._extra else [])]
        state = list(self._memory.arrays.values())
        self._act = Graphed(self._packed, "inference", self._device, pipeline.config.cuda_graphs, code, state)
        self._size = most

    def use_weights(self) -> None:
        self._flat.set(self._incoming)

    def rng(self, seed: int) -> torch.Generator | None:
        """Returns None if it acts as a graph, since a graph draws on the default generator."""
        if self._act.is_on:
            torch.manual_seed(seed)
            return None
        return torch.Generator(self._device).manual_seed(seed)

    def inputs(self, count: int) -> Arrays:
        """Graphs have a few sizes, so that many rows may be the first of more."""
        rounded = min(self._most, max(SMALLEST_GRAPH, 1 << (count - 1).bit_length()))
        self._size = size = rounded if self._act.is_on else count
        if size not in self._stagings:
            self._stagings[size] = Staging(
                stacked(self._fields, size), self._device, self._stagings[self._most]
            )
        return {name: array[:count] for name, array in self._stagings[size].arrays.items()}

    @torch.no_grad()
    def act(self, count: int, rng: torch.Generator | None) -> tuple[Any, ...]:
        staging = self._stagings[self._size]
        if count < self._size:  # padded with a real row, since other bytes may lie outside the space
            for name, array in staging.arrays.items():
                array[count:] = -1 if name == "seat" else array[0]
        staging.upload()
        packed = self._act((), self._size, rng)
        self._outgoing[: self._size].copy_(packed)  # the only wait for the device
        return tuple(values[:count] for values in self._results)

    def carry(self, seats: np.ndarray) -> Arrays:
        return {name: values.cpu().numpy() for name, values in self._memory.carry(seats).items()}

    def _packed(self, _: object, size: int, rng: torch.Generator | None) -> Tensor:
        def decide(rows: Tensors) -> tuple[Any, ...]:
            decision = self._policy.act(rows, rng)
            return *decision, self._algorithm.extra_fields(
                self._policy, rows, decision
            ) if self._extra else {}

        rows = self._stagings[size].tensors
        action, log_prob, _, extra = self._memory.step(decide, rows, rows.get("seat"))
        extras = (extra[name].reshape(size, -1).float() for name in self._extra)
        return torch.cat([action, log_prob.unsqueeze(1), *extras], 1)
