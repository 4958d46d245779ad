"""Runs encoders in bfloat16. Cores, heads, losses and weights stay in float32."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode


def has_bf16(device: torch.device) -> bool:
    """Whether it multiplies bfloat16 in hardware."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def in_bf16(device: torch.device) -> AbstractContextManager[Any]:
    # Without the cache of cast weights, which a CUDA graph could not refresh.
    return (
        torch.autocast(device.type, torch.bfloat16, cache_enabled=False) if has_bf16(device) else Rounding()
    )


class Rounding(TorchFunctionMode):
    """What bfloat16 hardware computes, in float32: layers round what goes in and out, gradients too.

    torch's own fallback is too slow to train with.
    """

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func in (functional.conv2d, functional.linear):
            return _rounded(func(*map(_rounded, args), **kwargs or {}))
        return func(*args, **kwargs or {})


def _rounded(value: Any) -> Any:
    return value.bfloat16().float() if isinstance(value, Tensor) else value
