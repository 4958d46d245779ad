"""What inference runs the policy through."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from axiomrl.envs.spaces.layout import Arrays, Fields
from axiomrl.sampling.compiled_actor import CompiledActor
from axiomrl.sampling.pipeline import Pipeline


class Actor(Protocol):
    """Runs one policy's forward pass for inference, as machine code or in torch."""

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


def compiled_actor(pipeline: Pipeline, policy: int, *_: Any) -> Actor:
    """A `MakeActor` whose unpickling loads no torch."""
    return CompiledActor(pipeline.acting_programs[policy])
