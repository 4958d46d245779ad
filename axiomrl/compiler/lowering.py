"""Turns one of torch's operations into steps. It has run already, so its result's shape and dtype are known.

A lowering takes the steps, that result, and the operation's own arguments. It returns NotImplemented, before
it adds any step, for arguments that it does not cover.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from axiomrl.compiler import formulas
from axiomrl.compiler.ir import Vector
from axiomrl.compiler.steps import DTYPES, Steps, same

LARGEST_MATRIX = 1 << 20  # elements; torch's own products are tuned for larger weights
Lowering = Callable[..., Any]


def _elementwise(name: str, steps: Steps, out: Tensor, *arguments: Any, **options: Any) -> Any:
    dtype = out.dtype
    if name in formulas.COMPARISONS or name.startswith("logical"):
        dtype = torch.result_type(arguments[0], arguments[-1])
    if options.keys() - {"alpha", "value"} or (
        name in formulas.ONLY_OF_FLOATS and not dtype.is_floating_point
    ):
        return NotImplemented
    return steps.formula(_computed_in(name, DTYPES[dtype]), [out], *arguments, **options)


@cache
def _computed_in(name: str, dtype: str) -> Callable[..., Any]:
    formula = (formulas.ARITHMETIC | formulas.COMPARISONS)[name]

    def converting(*arguments: Any, **options: Any) -> Any:
        converted = (
            one.to(dtype) if isinstance(one, Vector) and place != formulas.CONDITIONS.get(name) else one
            for place, one in enumerate(arguments)
        )
        return formula(*converted, **options)

    return converting


def _fill(value: int | None, steps: Steps, out: Tensor, *arguments: Any, **_: Any) -> None:
    """With no `value`, the operation's last argument is that."""
    steps.formula(same, [out], arguments[-1] if value is None else value)


def _cat(steps: Steps, out: Tensor, tensors: Sequence[Tensor], dim: int = 0) -> None:
    filled = [tensor for tensor in tensors if tensor.numel()]
    for target, source in zip(out.split([one.shape[dim] for one in filled], dim), filled, strict=True):
        steps.copy(target, source)


def _stack(steps: Steps, out: Tensor, tensors: Sequence[Tensor], dim: int = 0) -> None:
    for target, source in zip(out.unbind(dim), tensors, strict=True):
        steps.copy(target, source)


def _axes(values: Tensor, dim: int | Sequence[int] | None) -> list[int]:
    """No `dim` stands for all."""
    dims = [dim] if isinstance(dim, int) else dim or range(values.ndim)
    return [axis % max(values.ndim, 1) for axis in dims]


def _reduce(name: str, steps: Steps, out: Tensor, values: Tensor, dim: Any = None, *_: Any, **__: Any) -> Any:
    if name in ("amax", "amin") and not out.is_floating_point():
        return NotImplemented
    if name in ("any", "all") and out.dtype != torch.bool:
        return NotImplemented
    return steps.reduce(formulas.REDUCTIONS[name], out, values, _axes(values, dim))


def _norm(
    steps: Steps, out: Tensor, values: Tensor, order: float = 2, dim: Any = None, *_: Any, **__: Any
) -> Any:
    return steps.reduce(formulas.NORM, out, values, _axes(values, dim)) if order == 2 else NotImplemented


def _argmax(steps: Steps, out: Tensor, values: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    if dim is None or not values.ndim or not values.is_floating_point():
        return NotImplemented
    (axis,) = axes = _axes(values, dim)
    highest = steps.scratch(values.narrow(axis, 0, 1).shape, values.dtype)
    steps.reduce(formulas.REDUCTIONS["amax"], highest, values, axes)
    numbers = torch.arange(values.shape[axis], dtype=torch.int32).view(-1, *[1] * (values.ndim - axis - 1))
    places = steps.scratch(values.shape, torch.int32)
    steps.formula(_place_if_highest, [places], values, highest, numbers)
    return steps.reduce(formulas.FIRST_PLACE, out, places, axes)


def _place_if_highest(values: Vector, highest: Vector, numbers: Vector) -> Vector:
    return ((values == highest) | (values != values)).choose(numbers, formulas.FIRST_PLACE.first)


def _add_product(
    steps: Steps, out: Tensor, addend: Tensor, left: Tensor, right: Tensor, beta: float = 1, alpha: float = 1
) -> Any:
    smaller, middle, _ = sorted((*left.shape[-2:], right.shape[-1]))
    if out.dtype != torch.float32 or smaller * middle >= LARGEST_MATRIX:
        return NotImplemented
    out, left, right = (matrices if matrices.ndim == 3 else matrices[None] for matrices in (out, left, right))
    return steps.product(out, left, right, addend, alpha, beta)


def _gather(steps: Steps, out: Tensor, values: Tensor, dim: int, index: Tensor, **_: Any) -> Any:
    return steps.by_index("read", out, values, dim, index) if index.ndim and values.ndim else NotImplemented


def _scatter(
    how: str, steps: Steps, out: Tensor, values: Tensor, dim: int, index: Tensor, source: Any, **options: Any
) -> Any:
    if options or not (index.ndim and values.ndim):
        return NotImplemented
    if out.data_ptr() != values.data_ptr():
        steps.copy(out, values)
    source = source if isinstance(source, Tensor) else torch.tensor(source, dtype=out.dtype)
    return steps.by_index(how, out, source if source.ndim else source.expand(index.shape), dim, index)


def _index_select(steps: Steps, out: Tensor, values: Tensor, dim: int, index: Tensor) -> Any:
    if not values.ndim:
        return NotImplemented
    along = index.view(-1, *[1] * (values.ndim - dim % values.ndim - 1))
    return steps.by_index("read", out, values, dim, along.expand(out.shape))


def _index(steps: Steps, out: Tensor, values: Tensor, indices: Sequence[Tensor | None]) -> Any:
    """Covers one tensor of integers, for the first axis."""
    if not (found := _rows_by_index(values, indices)):
        return NotImplemented
    rows, index = found
    return steps.by_index("read", out, rows, 0, index)


def _index_put(
    steps: Steps,
    out: Tensor,
    values: Tensor,
    indices: Sequence[Tensor | None],
    source: Tensor,
    adds: bool = False,
) -> Any:
    if not (found := _rows_by_index(out, indices)) or source.ndim > found[1].ndim:
        return NotImplemented
    rows, index = found
    if out.data_ptr() != values.data_ptr():
        steps.copy(out, values)
    return steps.by_index("add" if adds else "write", rows, source.expand(index.shape), 0, index)


def _rows_by_index(values: Tensor, indices: Sequence[Tensor | None]) -> tuple[Tensor, Tensor] | None:
    """The values and the index as `gather` would take them, along the first axis."""
    index, *others = indices
    if others or index is None or not index.ndim:
        return None
    row = values.shape[1:]
    rows = values[:, *[None] * (index.ndim - 1)].expand(-1, *index.shape[1:], *row)
    return rows, index[..., *[None] * len(row)].expand(*index.shape, *row)


def _adam(
    steps: Steps,
    _: None,
    weights: Sequence[Tensor],
    gradients: Sequence[Tensor],
    means: Sequence[Tensor],
    squares: Sequence[Tensor],
    __: Sequence[Tensor],
    counts: Sequence[Tensor],
    **options: Any,
) -> Any:
    """Covers the call that our optimiser makes."""
    lr, excess, skips = (options.get(name) for name in ("lr", "grad_scale", "found_inf"))
    is_plain = not any(options[name] for name in ("weight_decay", "amsgrad", "maximize"))
    if not (is_plain and all(isinstance(one, Tensor) for one in (lr, excess, skips))):
        return NotImplemented
    betas = options["beta1"], options["beta2"]
    for *changed, gradient, count in zip(weights, means, squares, gradients, counts, strict=True):
        factors = [steps.scratch((), gradient.dtype) for _ in range(2)]
        steps.formula(formulas.adam_factors, factors, count, lr, *betas)
        steps.formula(
            formulas.adam, changed, *changed, gradient, *factors, excess, skips, *betas, options["eps"]
        )
    return None


def _for_each(names: str, lowering: Lowering) -> dict[str, Lowering]:
    return dict.fromkeys(names.split(), lowering)


# By name, without the "_" that ends the name of an operation in place.
LOWERINGS: dict[str, Lowering] = {
    **{name: partial(_elementwise, name) for name in formulas.ARITHMETIC | formulas.COMPARISONS},
    **{name: partial(_reduce, name) for name in formulas.REDUCTIONS},
    **_for_each("empty empty_like empty_strided new_empty new_empty_strided", lambda *_, **__: None),
    **_for_each("zero zeros zeros_like new_zeros", partial(_fill, 0)),
    **_for_each("ones ones_like new_ones", partial(_fill, 1)),
    **_for_each("fill full full_like new_full scalar_tensor", partial(_fill, None)),
    **_for_each("arange linspace eye", lambda steps, out, *_, **__: steps.copy(out, out.clone())),
    **_for_each("clone _to_copy", lambda steps, out, source, **_: steps.copy(out, source)),
    **_for_each("addmm baddbmm", _add_product),
    **_for_each("mm bmm", lambda steps, out, left, right: _add_product(steps, out, out, left, right, beta=0)),
    "copy": lambda steps, out, _, source, *__: steps.copy(out, source),
    "cat": _cat,
    "stack": _stack,
    "linalg_vector_norm": _norm,
    "argmax": _argmax,
    "gather": _gather,
    "scatter": partial(_scatter, "write"),
    "scatter_add": partial(_scatter, "add"),
    "index_select": _index_select,
    "index": _index,
    "index_put": _index_put,
    "_fused_adam": _adam,
}
