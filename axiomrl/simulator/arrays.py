"""Passes arrays between a simulator and torch. JAX's cross by DLPack, which copies nothing."""

import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from axiomrl.envs.tensors import is_jax


def as_tensor(value: Any) -> Tensor:
    """On the device where it lies."""
    if isinstance(value, Tensor):
        return value
    return torch.from_dlpack(value) if is_jax(value) else torch.as_tensor(value)


def converter_for(observed: Any) -> Callable[[Tensor], Any]:
    """What turns an action into the kind of array that the simulator gave, on the same device."""
    device = as_tensor(observed).device
    if not is_jax(observed):
        return lambda action: action.to(device)
    jax = sys.modules["jax"]
    narrowed = {} if jax.config.jax_enable_x64 else {torch.int64: torch.int32, torch.float64: torch.float32}
    return lambda action: jax.dlpack.from_dlpack(
        action.to(device, narrowed.get(action.dtype, action.dtype)).contiguous()
    )


def copy_checked(target: Tensor, value: Any, name: str) -> None:
    """Copies a batch at once, since a simulator may reuse its arrays. It is never broadcast."""
    values = as_tensor(value)
    if values.shape != target.shape:
        if values.squeeze().shape != target.squeeze().shape:
            raise ValueError(f"{name} has the shape {tuple(values.shape)}, not {tuple(target.shape)}")
        values = values.view(target.shape)
    target.copy_(values)
