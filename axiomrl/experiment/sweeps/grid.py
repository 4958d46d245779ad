"""Chooses a sweep's trials: the interface, and the plain grid."""

from itertools import count, product
from pathlib import Path
from typing import Any, Protocol

from axiomrl.experiment.sweeps.spec import Spec
from axiomrl.experiment.sweeps.trials import Trial


class Strategy(Protocol):
    """Chooses a sweep's trials: a grid, or a search."""

    def ask(self) -> tuple[int, dict[str, Any]] | None:
        """The number and the params of the next trial, those of an earlier start first."""

    def prunes(self, trial: Trial) -> bool:
        """Whether a running trial is too poor to go on."""

    def tell(self, trial: Trial) -> None:
        """Of a trial that has ended."""


class Grid:
    """A trial is known by its params, so that values can be added to a grid that has been run."""

    def __init__(self, spec: Spec, folder: Path) -> None:
        self._earlier = Trial.all_in(folder)
        self._numbers = count(max((trial.number + 1 for trial in self._earlier), default=0))
        self._points = (
            dict(zip(spec.points, values, strict=True)) for values in product(*spec.points.values())
        )

    def ask(self) -> tuple[int, dict[str, Any]] | None:
        """The number and the params of the next point, or None after the last."""
        if (params := next(self._points, None)) is None:
            return None
        known = [trial.number for trial in self._earlier if trial.params == params]
        return known[0] if known else next(self._numbers), params

    def prunes(self, trial: Trial) -> bool:
        """A grid runs every trial to its end."""
        return False

    def tell(self, trial: Trial) -> None:
        """A grid's next trial does not depend on any score."""
        pass
