"""Keeps what callbacks set on a simulator out of its evaluations."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from typing import Any

from axiomrl.envs.making.attributes import get_attribute, layers_of, set_attributes


class OwnAttributes:
    """The values that a simulator's attributes had before any callback set them."""

    def __init__(self, env: Any) -> None:
        self._env = env
        self._own: dict[str, Any] = {}

    def note(self, names: Iterable[str]) -> None:
        """Comes before those attributes are set."""
        self._own = self._read(name for name in names if name not in self._own) | self._own

    @contextmanager
    def in_force(self) -> Iterator[None]:
        """Gives the simulator its own values for a while."""
        steered = self._read(self._own)
        set_attributes(self._env, self._own)
        try:
            yield
        finally:
            set_attributes(self._env, steered)

    def _read(self, names: Iterable[str]) -> dict[str, Any]:
        """Copies them. A tensor stays on its device, and a name that the simulator lacks is left out."""
        values = {}
        for name in names:
            owners = [layer for layer in layers_of(self._env) if name in dir(layer)]
            with suppress(AttributeError):
                values[name] = deepcopy(
                    getattr(owners[0], name) if owners else get_attribute(self._env, name)
                )
        return values
