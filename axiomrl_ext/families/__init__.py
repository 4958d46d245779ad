"""The families of envs. Every EnvFamily that a module here defines is found."""

from typing import Any

import numpy as np
from gymnasium import spaces


def as_gymnasium(space: Any) -> Any:
    """Converts a space of the older Gym, or of a package that has space classes of its own."""
    if hasattr(space, "spaces"):
        return spaces.Dict([(name, as_gymnasium(part)) for name, part in space.spaces.items()])
    if not hasattr(space, "low"):
        return spaces.MultiDiscrete(space.nvec) if hasattr(space, "nvec") else spaces.Discrete(space.n)
    dtype = np.float32 if np.dtype(space.dtype).kind == "f" else space.dtype
    low, high = (np.broadcast_to(bound, space.shape).astype(dtype) for bound in (space.low, space.high))
    return spaces.Box(low, high, dtype=dtype)
