"""Copies of all that a function changes, by which a graph is compared with the eager code."""

from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

# A GPU sums in no fixed order, so two runs differ a little. This much is allowed: of how far two replays
# are apart, of how far the eager code moved a tensor, of that tensor's size, and of a result's size.
OF_NOISE, OF_CHANGE, OF_SIZE, OF_RESULT = 10, 0.05, 1e-6, 0.05
LEAST_IN_STATE, LEAST_IN_RESULT = 1e-6, 1e-3


class Counter(Protocol):
    """Counts on the host, as an optimiser counts its steps."""

    steps: int


class Snapshot:
    """A copy of some tensors, some counters and the state of the device's default generator."""

    def __init__(self, tensors: Sequence[Tensor], counters: Sequence[Counter], device: torch.device) -> None:
        self._tensors = [tensor.detach() for tensor in tensors]
        self._counters = counters
        self._device = device
        self._values = [tensor.clone() for tensor in self._tensors]
        self._steps = [counter.steps for counter in counters]
        self._rng = torch.cuda.get_rng_state(device) if device.type == "cuda" else torch.get_rng_state()

    def restore(self) -> None:
        """Puts everything back as it was."""
        for tensor, value in zip(self._tensors, self._values, strict=True):
            tensor.copy_(value)
        for counter, steps in zip(self._counters, self._steps, strict=True):
            counter.steps = steps
        if self._device.type == "cuda":
            torch.cuda.set_rng_state(self._rng, self._device)
        else:
            torch.set_rng_state(self._rng)

    def steps_since(self, earlier: "Snapshot") -> list[int]:
        """How far each counter has moved."""
        return [now - then for now, then in zip(self._steps, earlier._steps, strict=True)]

    def matches(self, wanted: "Snapshot", start: "Snapshot", again: "Snapshot") -> bool:
        """Whether this stands where `wanted` does. Both came from `start`, and `again` repeats this one."""
        values = zip(self._values, wanted._values, start._values, again._values, strict=True)
        return self._steps == wanted._steps and all(
            _gap(own, goal) - OF_NOISE * _gap(own, repeat)
            <= OF_CHANGE * _gap(first, goal) + OF_SIZE * _gap(goal) + LEAST_IN_STATE
            for own, goal, first, repeat in values
        )


def results_agree(
    found: Any, wanted: Any, of_size: float = OF_RESULT, least: float = LEAST_IN_RESULT
) -> bool:
    """Whether two nests of tensors and plain values are the same, but for rounding."""
    ours, theirs = tree_leaves(found), tree_leaves(wanted)
    return len(ours) == len(theirs) and all(
        _gap(one, other) <= of_size * _gap(other) + least if isinstance(one, Tensor) else one == other
        for one, other in zip(ours, theirs, strict=True)
    )


def _gap(one: Tensor, other: Tensor | None = None) -> float:
    """The distance from the other tensor, or from zero. NaN is as far from a number as infinity is."""
    far = torch.finfo(torch.float32).max
    difference = one.double().nan_to_num(far, far, -far)
    if other is not None:
        difference = difference - other.double().nan_to_num(far, far, -far)
    return difference.norm().item()
