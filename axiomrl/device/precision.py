"""TF32 products on a GPU, and encoders in bfloat16. Weights and losses stay in float32."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from axiomrl.config.settings import PlacementSettings


def use_precision(precision: str) -> None:
    """Has this process's GPU multiply float32 as TF32, unless the precision is fp32.

    Both are set, since torch's own defaults are TF32 for convolutions, and exact for other products.
    """
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = precision != "fp32"


@contextmanager
def using_precision(config: PlacementSettings) -> Iterator[None]:
    """As `use_precision` for a block, in a process that is the user's. A run on CPUs changes nothing."""
    if {config.device, *config.inference_devices} == {"cpu"}:
        yield
        return
    before = torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32
    use_precision(config.precision)
    try:
        yield
    finally:
        torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32 = before


def has_bf16(device: torch.device) -> bool:
    """Whether it multiplies bfloat16 in hardware."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def in_bf16(device: torch.device) -> AbstractContextManager[Any]:
    """A context in which that device computes in bfloat16, where autocast allows."""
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
