"""The global random states, which some envs draw on."""

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np


def seed_globals(seed: int, gpus_too: bool = True) -> None:
    """Seeds Python, NumPy and torch. A GPU's generator is left alone where training shares it."""
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):  # only if the env or the policy has loaded it
        (torch if gpus_too else torch.default_generator).manual_seed(seed)


class PrivateGlobals:
    """Global random states of its own for a component that shares its process. For use with torch loaded."""

    def __init__(self, seed: int) -> None:
        outside = _states()
        seed_globals(seed, gpus_too=False)
        self._states = _swap(outside)

    @contextmanager
    def active(self) -> Iterator[None]:
        """Makes them the process's states for the length of a block."""
        outside = _swap(self._states)
        try:
            yield
        finally:
            self._states = _swap(outside)


def _states() -> tuple[Any, ...]:
    return random.getstate(), np.random.get_state(), sys.modules["torch"].get_rng_state()


def _swap(states: tuple[Any, ...]) -> tuple[Any, ...]:
    before = _states()
    random.setstate(states[0])
    np.random.set_state(states[1])
    sys.modules["torch"].set_rng_state(states[2])
    return before
