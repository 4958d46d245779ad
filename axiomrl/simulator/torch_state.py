"""torch's global switches, which a simulator may set for itself, and which must not reach the learner."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch


class _Switches(NamedTuple):
    records_gradients: bool = True
    dtype: torch.dtype = torch.float32
    device: torch.device = torch.device("cpu")


_simulators = _Switches()


def adopt_torch_state() -> None:
    """Takes the switches, as building a simulator has left them, as its own, and sets the usual ones."""
    global _simulators
    _simulators = _swap(_Switches())


@contextmanager
def simulators_torch_state() -> Iterator[None]:
    """Sets the simulator's switches for a call into it."""
    global _simulators
    ours = _swap(_simulators)
    try:
        yield
    finally:
        _simulators = _swap(ours)


def _swap(wanted: _Switches) -> _Switches:
    before = _Switches(torch.is_grad_enabled(), torch.get_default_dtype(), torch.get_default_device())
    if wanted != before:
        torch.set_grad_enabled(wanted.records_gradients)
        torch.set_default_dtype(wanted.dtype)
        torch.set_default_device(None if wanted.device.type == "cpu" else wanted.device)
    return before
