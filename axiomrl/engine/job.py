"""What the engine needs of an algorithm and of a run. It knows neither."""

from collections.abc import Callable
from typing import Any, Protocol

from axiomrl.engine.tally import Tally
from axiomrl.models.policy import Policy, Tensors


class Algorithm(Protocol):
    policy: Policy

    @property
    def gradient_steps(self) -> int: ...

    def update(self, batch: Tensors, progress: float, should_stop: Callable[[], bool]) -> Tensors:
        """Returns scalar statistics; `skipped_steps` counts gradient steps left out as not finite."""

    def review(self, statistics: dict[str, float]) -> None:
        """Is shown those statistics once they have reached the host."""

    def state_dict(self) -> dict[str, Any]: ...


class Job(Protocol):
    def make_policy(self) -> Policy:
        """One to act with. Its weights will be replaced."""

    def restore(self) -> tuple[Algorithm, Tally]:
        """From the newest whole checkpoint, on the run's device."""

    def save(self, algorithm: Algorithm, tally: Tally) -> None: ...
