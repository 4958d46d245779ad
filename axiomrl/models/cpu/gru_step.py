"""One step of a GRU (Cho et al. 2014) as torch's GRUCell makes it, for arrays and for tensors. No torch."""

from collections.abc import Callable
from typing import Any

InPlace = Callable[[Any], object]


def gru_step(gates: Any, recalled: Any, state: Any, sigmoid: InPlace, tanh: InPlace) -> Any:
    """Returns the next state.

    `gates` and `recalled` are the projections of the input and of the state: [3, *state.shape], for the reset
    gate, the update gate and the candidate. `gates` is overwritten with the values of those three.
    """
    switches, candidate = gates[:2], gates[2]
    switches += recalled[:2]
    sigmoid(switches)
    candidate += switches[0] * recalled[2]
    tanh(candidate)
    output = state - candidate
    output *= switches[1]
    output += candidate
    return output
