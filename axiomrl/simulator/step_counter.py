"""Keeps a simulator's own curriculum in step with training."""

from typing import Any

from axiomrl.envs.making.attributes import layers_of

NAME = "common_step_counter"


class StepCounter:
    """The curricula of Isaac Lab and mjlab follow `common_step_counter`, the steps that each env has made.

    `trained` is that count for the run so far. A simulator that is built for a resume starts from 0.
    """

    def __init__(self, env: Any, trained: int) -> None:
        self._owner = next((layer for layer in layers_of(env) if NAME in dir(layer)), None)
        self._due: int | None = trained or None

    def hold(self) -> None:
        """Notes the count before an evaluation, whose steps are no training."""
        if self._owner is not None and self._due is None:
            self._due = int(getattr(self._owner, NAME))

    def restore(self) -> None:
        """Comes after a reset, since some curricula take a reset at a later count for a finished episode."""
        if self._owner is not None and self._due is not None:
            setattr(self._owner, NAME, self._due)
        self._due = None
