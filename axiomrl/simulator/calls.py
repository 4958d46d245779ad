"""Every call into a simulator, so that what goes wrong in one is put down to the simulator."""

from collections.abc import Iterator, MutableSequence
from contextlib import contextmanager
from dataclasses import replace

from axiomrl.envs.adapters.batch import ALL_ENVS, NO_ENV, STARTING
from axiomrl.errors import EnvError
from axiomrl.shared.messages import PIPELINE_REBUILT, Fault, FaultError
from axiomrl.shared.stop_signals import reclaim_stop_signals
from axiomrl.simulator.torch_state import simulators_torch_state


class Calls:
    """Counts a simulator's `steps`. `running` is the cell in which the watchdog sees that it is at work."""

    def __init__(
        self, name: str = "the simulator", running: MutableSequence[int] | memoryview | None = None
    ) -> None:
        self.name, self.steps = name, 0
        self._running = [NO_ENV] if running is None else running

    @contextmanager
    def calling(self, is_step: bool = False) -> Iterator[None]:
        """Turns an exception into the simulator's fault. Until it has made a step, it is starting."""
        self._running[0] = ALL_ENVS if self.steps else STARTING
        self.steps += is_step
        try:
            with simulators_torch_state():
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
        return FaultError(replace(fault, remedy=PIPELINE_REBUILT, breaks_pipeline=True))
