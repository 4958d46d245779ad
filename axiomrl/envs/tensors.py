"""Torch's and JAX's arrays, as far as they can be handled without importing either."""

import sys
from typing import Any


def is_jax(value: Any) -> bool:
    """Whether it is a JAX array."""
    return "jax" in sys.modules and isinstance(value, sys.modules["jax"].Array)


def is_tensor(value: Any) -> bool:
    """Whether it is a torch tensor or a JAX array."""
    return hasattr(value, "detach") or is_jax(value)


def as_tensors_like(action: Any, observed: Any) -> Any:
    """An env that gives tensors takes them too, on the same device. `action` is a nest of NumPy arrays."""
    if not is_tensor(observed):
        return action
    if isinstance(action, dict):
        return {key: as_tensors_like(part, observed) for key, part in action.items()}
    if isinstance(action, tuple):
        return tuple(as_tensors_like(part, observed) for part in action)
    if is_jax(observed):
        return sys.modules["jax"].device_put(action, observed.device)
    return sys.modules["torch"].as_tensor(action, device=observed.device)
