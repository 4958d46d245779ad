"""Every call into a simulator, so that what goes wrong in one is put down to the simulator."""

from collections.abc import Iterator, MutableSequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import torch

from axiomrl.envs.adapters.batch import ALL_ENVS, NO_ENV, STARTING
from axiomrl.errors import EnvError
from axiomrl.shared.messages import PIPELINE_REBUILT, Fault, FaultError
from axiomrl.shared.stop_signals import reclaim_stop_signals


class Calls:
    """Counts a simulator's `steps`. `running` is the cell in which the watchdog sees that it is at work."""

    def __init__(
        self, name: str = "the simulator", running: MutableSequence[int] | memoryview | None = None
    ) -> None:
        self.name = name
        self.steps = 0
        self._running = [NO_ENV] if running is None else running

    @contextmanager
    def calling(self, is_step: bool = False) -> Iterator[None]:
        """Turns an exception into the simulator's fault. Until it has made a step, it is starting."""
        self._running[0] = ALL_ENVS if self.steps else STARTING
        self.steps += is_step
        try:
            with _simulators_torch_state():
                yield
        except (FaultError, EnvError):
            raise
        except (Exception, SystemExit) as error:
            when = f"at its step {self.steps}" if self.steps else "as it started"
            raise self.failure(Fault.of(f"{self.name} raised {when}", error)) from error
        finally:
            reclaim_stop_signals()
            self._running[0] = NO_ENV

    @staticmethod
    def failure(fault: Fault) -> FaultError:
        """A simulator cannot be built twice in a process, so its learner is replaced with it."""
        return FaultError(replace(fault, remedy=PIPELINE_REBUILT))


class _Switches(NamedTuple):
    """torch's global switches, which a simulator may set for itself, and which must not reach the learner."""

    records_gradients: bool = True
    dtype: torch.dtype = torch.float32
    device: torch.device = torch.device("cpu")


_simulators = _Switches()


def adopt_torch_state() -> None:
    """Takes the switches, as building a simulator has left them, as its own, and sets the usual ones."""
    global _simulators
    _simulators = _swap(_Switches())


@contextmanager
def _simulators_torch_state() -> Iterator[None]:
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
