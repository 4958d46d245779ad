"""The policy network and its parts.

The names in public.py are exported here on first use, since a worker imports `models.carry` with no torch.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from axiomrl.models.public import *  # noqa: F403


def __getattr__(name: str) -> Any:
    if name.startswith("_") or find_spec(f"{__name__}.{name}"):  # a submodule that is yet to be imported
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("axiomrl.models.public"), name)
