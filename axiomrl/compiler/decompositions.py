"""Operations that are recorded as simpler ones. Each returns NotImplemented for what it does not cover."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten


def _log_softmax(values: Tensor, dim: int, _: bool) -> Tensor:
    shifted = values - values.amax(dim, keepdim=True)
    return shifted - shifted.exp().sum(dim, keepdim=True).log()


def _softmax(values: Tensor, dim: int, _: bool) -> Tensor:
    weights = (values - values.amax(dim, keepdim=True)).exp()
    return weights / weights.sum(dim, keepdim=True)


def _layer_norm(
    values: Tensor, shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> Any:
    if (weight is None) != (bias is None) or len(shape) > 1:
        return NotImplemented
    mean = values.mean(-1, keepdim=True)
    centred = values - mean
    scale = (centred.square().mean(-1, keepdim=True) + eps).rsqrt()
    normal = centred * scale
    return normal if weight is None or bias is None else torch.addcmul(bias, normal, weight), mean, scale


def _layer_norm_backward(
    gradient: Tensor,
    values: Tensor,
    shape: Sequence[int],
    mean: Tensor,
    scale: Tensor,
    weight: Tensor | None,
    _: Tensor | None,
    wanted: Sequence[bool],
) -> Any:
    if len(shape) > 1 or values.ndim < 2:
        return NotImplemented
    normal, rows = (values - mean) * scale, list(range(values.ndim - 1))
    slope = gradient if weight is None else gradient * weight
    centred = slope - slope.mean(-1, keepdim=True)
    of_values = torch.addcmul(centred, normal, (slope * normal).mean(-1, keepdim=True), value=-1) * scale
    of_weight = (gradient * normal).sum(rows) if wanted[1] else None
    return of_values if wanted[0] else None, of_weight, gradient.sum(rows) if wanted[2] else None


def _batch_norm(
    values: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_variance: Tensor | None,
    training: bool,
    rate: float,
    eps: float,
) -> Any:
    if weight is None or bias is None or values.ndim != 2 or not training:
        return NotImplemented
    mean = values.mean(0)
    centred = values - mean
    variance = torch.linalg.vector_norm(centred, dim=0).square() / len(values)
    if running_mean is not None and running_variance is not None:
        running_mean.lerp_(mean, rate)
        running_variance.lerp_(variance * (len(values) / (len(values) - 1)), rate)
    scale = (variance + eps).rsqrt()
    return torch.addcmul(bias, centred, scale * weight), mean, scale


def _batch_norm_backward(
    gradient: Tensor,
    values: Tensor,
    weight: Tensor | None,
    _: Tensor | None,
    __: Tensor | None,
    mean: Tensor,
    scale: Tensor,
    training: bool,
    eps: float,
    wanted: Sequence[bool],
) -> Any:
    if weight is None or values.ndim != 2 or not training:
        return NotImplemented
    centred, gain = values - mean, scale * weight
    of_bias, of_weight = gradient.sum(0), (gradient * centred).sum(0) * scale
    share = gain / -len(values)
    of_values = torch.addcmul(of_bias * share, centred, of_weight * scale * share).addcmul_(gradient, gain)
    found = of_values, of_weight, of_bias
    return tuple(one if is_wanted else None for one, is_wanted in zip(found, wanted, strict=True))


def _roll(values: Tensor, shifts: Sequence[int], dims: Sequence[int] = ()) -> Any:
    if not dims or not values.numel():
        return NotImplemented
    for shift, dim in zip(shifts, dims, strict=True):
        values = torch.cat(values.tensor_split([-shift % values.shape[dim]], dim)[::-1], dim)
    return values


def _repeat(values: Tensor, counts: Sequence[int]) -> Any:
    if len(counts) != values.ndim:
        return NotImplemented
    pairs = list(zip(counts, values.shape, strict=True))
    spread = values[*[None, slice(None)] * values.ndim].expand([size for pair in pairs for size in pair])
    return spread.clone(memory_format=torch.contiguous_format).view([count * size for count, size in pairs])


def _pad(values: Tensor, widths: Sequence[int], value: float = 0) -> Tensor:
    """`widths` are in pairs, from the last axis back. A negative one cuts off."""
    pairs = dict(
        zip(range(values.ndim - 1, -1, -1), zip(widths[::2], widths[1::2], strict=True), strict=False)
    )
    padded = values.new_full(
        [size + sum(pairs.get(axis, ())) for axis, size in enumerate(values.shape)], value
    )
    inside = padded
    for axis, (before, after) in pairs.items():
        size = values.shape[axis] + min(before, 0) + min(after, 0)
        inside, values = inside.narrow(axis, max(before, 0), size), values.narrow(axis, max(-before, 0), size)
    inside.copy_(values)
    return padded


def _zeros_around(view: Callable[..., Tensor], gradient: Tensor, shape: Sequence[int], *where: Any) -> Tensor:
    """The gradient of a tensor, from that of its `view`."""
    whole = gradient.new_zeros(shape)
    view(whole, *where).copy_(gradient)
    return whole


def _embedding_backward(gradient: Tensor, ids: Tensor, count: int, padding: int, by_frequency: bool) -> Any:
    if padding >= 0 or by_frequency:
        return NotImplemented
    rows = gradient.reshape(-1, gradient.shape[-1])
    return rows.new_zeros(count, rows.shape[1]).scatter_add_(0, ids.reshape(-1, 1).expand_as(rows), rows)


def for_each(name: str, tensors: Sequence[Tensor], *arguments: Any, **options: Any) -> Any:
    """`torch._foreach_NAME`, as one operation for each tensor."""
    operation = torch.linalg.vector_norm if name == "norm" else getattr(Tensor, name)
    results = [
        operation(tensor, *(one[place] if isinstance(one, list) else one for one in arguments), **options)
        for place, tensor in enumerate(tensors)
    ]
    return None if name.endswith("_") else results


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten.lift_fresh.default: Tensor.clone,  # of `torch.tensor(...)`, which the function may go on to change
    aten.dot.default: lambda one, other: (one * other).sum(),
    aten.mv.default: lambda matrix, vector: (matrix * vector).sum(1),
    aten.max.default: Tensor.amax,
    aten.min.default: Tensor.amin,
    aten.embedding.default: lambda table, ids, *_: table.index_select(0, ids.flatten()).view(*ids.shape, -1),
    aten.embedding_dense_backward.default: _embedding_backward,
    aten.roll.default: _roll,
    aten.repeat.default: _repeat,
    aten.constant_pad_nd.default: _pad,
    aten.slice_backward.default: partial(_zeros_around, aten.slice.Tensor),
    aten.select_backward.default: partial(_zeros_around, aten.select.int),
    aten._log_softmax.default: _log_softmax,
    aten._log_softmax_backward_data.default: lambda gradient, outputs, dim, _: torch.addcmul(
        gradient, outputs.exp(), gradient.sum(dim, keepdim=True), value=-1
    ),
    aten._softmax.default: _softmax,
    aten._softmax_backward_data.default: lambda gradient, outputs, dim, _: (
        outputs * (gradient - (gradient * outputs).sum(dim, keepdim=True))
    ),
    aten.native_batch_norm.default: _batch_norm,
    aten._native_batch_norm_legit.default: _batch_norm,
    aten.native_batch_norm_backward.default: _batch_norm_backward,
    aten.native_layer_norm.default: _layer_norm,
    aten.native_layer_norm_backward.default: _layer_norm_backward,
}
FOR_EACH = {"add", "sub", "mul", "div", "lerp", "copy", "zero", "norm"}
