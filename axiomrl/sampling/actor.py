"""What inference runs the policy through, and the actor that needs no torch."""

import math
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from axiomrl.envs.spaces.layout import Arrays, Fields
from axiomrl.models.carry import Memory
from axiomrl.sampling.pipeline import Pipeline
from axiomrl.shared.memory import stacked


class Actor(Protocol):
    """Runs one policy's forward pass for inference, in NumPy or in torch."""

    weights: np.ndarray  # where a new version is written

    def use_weights(self) -> None:
        """Comes after `weights` was written to."""

    def rng(self, seed: int) -> Any:
        """A source of randomness for `act`."""

    def inputs(self, count: int) -> Arrays:
        """Where that many rows are written."""

    def act(self, count: int, rng: Any) -> tuple[Any, ...]:
        """Returns actions, log-probabilities and any extra fields, which last until the next call."""

    def carry(self, seats: np.ndarray) -> Arrays:
        """What it remembers for those seats."""


# From the pipeline, the policy's number, the fields of a row and of the carry, the seats and the device.
MakeActor = Callable[[Pipeline, int, Fields, Fields, int, str], Actor]


class NumpyActor:
    def __init__(
        self, pipeline: Pipeline, policy: int, fields: Fields, carry: Fields, most: int, device: str
    ) -> None:
        assert pipeline.make_numpy_policy
        self.weights = np.zeros(pipeline.weight_counts[policy], np.float32)
        shapes = pipeline.weight_shapes[policy]
        pieces = np.split(self.weights, np.cumsum([math.prod(shape) for shape in shapes.values()]))
        self._policy = pipeline.make_numpy_policy(
            pipeline.source.policy_map.layouts[policy],
            {name: piece.reshape(shapes[name]) for name, piece in zip(shapes, pieces, strict=False)},
        )
        self._rows = {name: np.zeros(*field) for name, field in stacked(fields, most).items()}
        self._memory = Memory(carry, most, self.weights)

    def use_weights(self) -> None:
        """The policy reads them where they are."""

    def rng(self, seed: int) -> np.random.Generator:
        return np.random.default_rng(seed)

    def inputs(self, count: int) -> Arrays:
        return {name: array[:count] for name, array in self._rows.items()}

    def act(self, count: int, rng: np.random.Generator) -> tuple[Any, ...]:
        rows = self.inputs(count)
        return self._memory.step(lambda rows: self._policy.act(rows, rng), rows, rows.get("seat"))[:2]

    def carry(self, seats: np.ndarray) -> Arrays:
        return self._memory.carry(seats)
