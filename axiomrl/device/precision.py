"""TF32 products on a GPU, and encoders in bfloat16. Weights and losses stay in float32."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from axiomrl.config.settings import PlacementSettings

HAS_NEW_SWITCHES = hasattr(torch.backends, "fp32_precision")


def use_precision(precision: str) -> None:
    """Has this process's GPU multiply float32 as TF32, unless the precision is fp32.

    From 2.9 on, torch has an old and a new way to say so, and raises where the two disagree. A simulator
    or a user's module may have used either, so both are set.
    """
    is_tf32 = precision != "fp32"
    torch.set_float32_matmul_precision("highest")
    torch.backends.cuda.matmul.allow_tf32 = is_tf32
    torch.backends.cudnn.allow_tf32 = is_tf32
    if HAS_NEW_SWITCHES:  # turning the old switch off would leave these to inherit cuDNN's own value
        cudnn: Any = torch.backends.cudnn
        cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "tf32" if is_tf32 else "ieee"


@contextmanager
def using_precision(config: PlacementSettings) -> Iterator[None]:
    """Sets the precision in the user's process, and restores it afterwards. A CPU run changes nothing."""
    if {config.device, *config.inference_devices} == {"cpu"}:
        yield
        return
    new_values = [operation.fp32_precision for operation in _new_switches()]
    matmul_precision, cudnn_allows_tf32 = _read_old_switches()
    use_precision(config.precision)
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(matmul_precision)
        torch.backends.cudnn.allow_tf32 = cudnn_allows_tf32
        for operation, value in zip(_new_switches(), new_values, strict=True):
            operation.fp32_precision = "none"  # inherits its backend's value, as it may have done before
            if operation.fp32_precision != value:
                operation.fp32_precision = value


def _new_switches() -> list[Any]:
    """What has an `fp32_precision` that the old switches also write. Before torch 2.9 nothing has."""
    backends: Any = torch.backends
    if not HAS_NEW_SWITCHES:
        return []
    return [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn, backends.mkldnn.matmul]


def _read_old_switches() -> tuple[str, bool]:
    """The matmul precision and cuDNN's `allow_tf32`. It overwrites the new switches, to make them legible."""
    for operation in _new_switches():
        operation.fp32_precision = "ieee"
    try:
        cudnn_allows_tf32 = torch.backends.cudnn.allow_tf32
    except RuntimeError:  # it disagrees with "ieee"
        cudnn_allows_tf32 = True
    return torch.get_float32_matmul_precision(), cudnn_allows_tf32


def has_bf16(device: torch.device) -> bool:
    """Whether the device multiplies bfloat16 in hardware."""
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
