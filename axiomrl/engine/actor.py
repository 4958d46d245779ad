"""What inference runs the policy through, and the actor that needs no torch."""

import math
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from axiomrl.buffers.shared import stacked
from axiomrl.engine.pipeline import Pipeline
from axiomrl.envs.layout import Arrays, Fields
from axiomrl.models.twin import Acted


class Actor(Protocol):
    weights: np.ndarray  # where a new version is written

    def use_weights(self) -> None: ...

    def noise(self, seed: int) -> Any:
        """A source of randomness for `act`."""

    def inputs(self, count: int) -> Arrays:
        """Where that many rows are written."""

    def act(self, count: int, noise: Any) -> Acted:
        """The results last until the next call."""


# From the pipeline, the policy's number, the fields of an input row, the most rows in a call, and the device.
MakeActor = Callable[[Pipeline, int, Fields, int, str], Actor]


class NumpyActor:
    def __init__(self, pipeline: Pipeline, policy: int, fields: Fields, most: int, device: str) -> None:
        assert pipeline.make_twin
        self.weights = np.zeros(pipeline.weight_counts[policy], np.float32)
        shapes = pipeline.weight_shapes[policy]
        pieces = np.split(self.weights, np.cumsum([math.prod(shape) for shape in shapes.values()]))
        self._twin = pipeline.make_twin(
            pipeline.source.roster.layouts[policy],
            {name: piece.reshape(shapes[name]) for name, piece in zip(shapes, pieces, strict=False)},
        )
        self._rows = {name: np.zeros(*field) for name, field in stacked(fields, most).items()}

    def use_weights(self) -> None:
        """The twin reads them where they are."""

    def noise(self, seed: int) -> np.random.Generator:
        return np.random.default_rng(seed)

    def inputs(self, count: int) -> Arrays:
        return {name: array[:count] for name, array in self._rows.items()}

    def act(self, count: int, noise: np.random.Generator) -> Acted:
        return self._twin.act(self.inputs(count), noise)
