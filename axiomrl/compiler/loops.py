"""Kernels that go through arrays element by element: formulas, reductions, and indexing."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from axiomrl.compiler.functions import at_least, at_most
from axiomrl.compiler.ir import Kernel, Pointer, Vector

LANES, STRIDED_LANES, SUMMED_LANES = 16, 8, 32  # of a vector, which LLVM spreads over the CPU's registers
Body = Callable[[list[Pointer], int, list[Vector]], list[Vector]]  # from pointers, lanes and totals


class Axis(NamedTuple):
    size: int
    strides: tuple[int, ...]  # of each array, in elements


def simplified(shape: Sequence[int], strides: Sequence[Sequence[int]], leading: int = 0) -> tuple[Axis, ...]:
    """The fewest axes that cover the arrays, in the order in which the `leading` array lies in memory."""
    axes = [Axis(size, own) for size, own in zip(shape, zip(*strides, strict=True), strict=True) if size > 1]
    merged: list[Axis] = []
    for axis in sorted(axes, key=lambda axis: -axis.strides[leading]):
        if merged and merged[-1].strides == tuple(axis.size * stride for stride in axis.strides):
            axis = Axis(merged.pop().size * axis.size, axis.strides)
        merged.append(axis)
    return tuple(merged) or (Axis(1, (1,) * len(strides)),)


def formula_kernel(
    axes: Sequence[Axis], dtypes: Sequence[str], outputs: int, formula: Callable[..., Any]
) -> Kernel:
    """The first arrays are the `outputs`. `formula` makes theirs from a vector of each of the others."""
    kernel = Kernel(dtypes)
    along = _cheapest(axes)

    def body(pointers: list[Pointer], lanes: int, _: list[Vector]) -> list[Vector]:
        arrays = list(zip(pointers, along.strides, strict=True))
        results = formula(*(kernel.load(pointer, lanes, stride) for pointer, stride in arrays[outputs:]))
        for result, (pointer, stride) in zip(results if outputs > 1 else [results], arrays, strict=False):
            result = result if isinstance(result, Vector) else kernel.constant(result, pointer.dtype, lanes)
            kernel.store(result, pointer, stride)
        return []

    _nest(kernel, axes, along, _widest(along, LANES), kernel.pointers, body)
    return kernel


class Reduction(NamedTuple):
    """`combine` joins the `term` of each element, beginning with `first`, and `finish` is given the total."""

    first: float
    combine: Callable[[Vector, Vector], Vector]
    term: Callable[[Vector], Vector] = lambda values: values
    finish: Callable[[Vector, int], Vector] = lambda total, count: total


def reduction_kernel(axes: Sequence[Axis], dtypes: Sequence[str], reduction: Reduction) -> Kernel:
    """The first array is the output, and has a stride of 0 along the axes that are reduced."""
    kernel = Kernel(dtypes)
    along = _cheapest(axes)
    widest = _widest(along, SUMMED_LANES)
    kept = [axis for axis in axes if axis.strides[0]]
    reduced = [axis for axis in axes if not axis.strides[0]]

    def add(pointers: list[Pointer], lanes: int, totals: list[Vector]) -> list[Vector]:
        terms = reduction.term(kernel.load(pointers[1], lanes, along.strides[1]).to(dtypes[0]))
        return [reduction.combine(total, terms) if total.lanes == lanes else total for total in totals]

    def body(pointers: list[Pointer], lanes: int, _: list[Vector]) -> list[Vector]:
        # Along a reduced axis, the whole vectors and the last, shorter one each have a total.
        widths = [lanes] if along.strides[0] else [widest] * (along.size >= widest) + [along.size % widest]
        totals = [kernel.constant(reduction.first, dtypes[0], width) for width in widths if width]
        totals = _nest(kernel, reduced, along, widest, pointers, add, totals, lanes)
        total, *others = totals if along.strides[0] else [_folded(one, reduction.combine) for one in totals]
        total = reduction.combine(total, *others) if others else total
        total = reduction.finish(total, math.prod(axis.size for axis in reduced))
        kernel.store(total, pointers[0], along.strides[0])
        return []

    _nest(kernel, kept, along, widest, kernel.pointers, body)
    return kernel


def index_kernel(axes: Sequence[Axis], dtypes: Sequence[str], indexed: Axis, how: str) -> Kernel:
    """The arrays are a target, a source and indices. `how` is to "read" by index, to "write" or to "add".

    `indexed` has the size and the stride of the axis that the indices run along. One that lies outside it
    is moved inside, and sets `@fault`.
    """
    kernel = Kernel(dtypes)
    along = axes[-1]

    def body(pointers: list[Pointer], lanes: int, _: list[Vector]) -> list[Vector]:
        target, source, indices = pointers
        given = kernel.load(indices, 1).to("int64")
        given = (given < 0).choose(given + indexed.size, given)
        index = at_most(at_least(given, 0), indexed.size - 1)
        fault = (index != given).choose(given.like(0), 1)
        kernel.store(given.like(1), kernel.moved(Pointer("@fault", "int64"), _scalar(fault)))
        offset = _scalar(index * indexed.strides[0])
        target = target if how == "read" else kernel.moved(target, offset)
        values = kernel.load(
            kernel.moved(source, offset) if how == "read" else source, lanes, along.strides[1]
        )
        if how == "add":
            values += kernel.load(target, lanes, along.strides[0])
        kernel.store(values, target, along.strides[0])
        return []

    _nest(kernel, axes, along, 1 if along.strides[2] else _widest(along, LANES), kernel.pointers, body)
    return kernel


def _scalar(vector: Vector) -> str:
    return vector.kernel.emit(f"extractelement {vector}, i32 0")


def _nest(
    kernel: Kernel,
    axes: Sequence[Axis],
    along: Axis,
    widest: int,
    pointers: list[Pointer],
    body: Body,
    totals: Sequence[Vector] = (),
    lanes: int = 1,
) -> list[Vector]:
    """Loops over the axes, in vectors `along` one of them. The last vector has what is left over."""
    if not axes:
        return body(pointers, lanes, list(totals))
    axis, *inner = axes

    def inside(width: int) -> Callable[[list[Pointer], list[Vector]], list[Vector]]:
        return lambda here, sums: _nest(kernel, inner, along, widest, here, body, sums, width)

    if axis is not along:
        return kernel.loop(axis.size, pointers, axis.strides, inside(lanes), totals)
    turns, rest = divmod(axis.size, widest)
    strides = [widest * stride for stride in axis.strides]
    totals = kernel.loop(turns, pointers, strides, inside(widest), totals)
    if not rest:
        return totals
    ends = [kernel.moved(pointer, turns * stride) for pointer, stride in zip(pointers, strides, strict=True)]
    return inside(rest)(ends, totals)


def _cheapest(axes: Sequence[Axis]) -> Axis:
    """The axis along which vectors need the fewest loads and stores for each element."""

    def cost(axis: Axis) -> float:
        lanes = min(axis.size, STRIDED_LANES)
        return sum(1 if stride > 1 else 2 / lanes for stride in axis.strides)

    return min(reversed(axes), key=cost)


def _widest(along: Axis, lanes: int) -> int:
    return STRIDED_LANES if max(along.strides) > 1 else lanes


def _folded(values: Vector, combine: Callable[[Vector, Vector], Vector]) -> Vector:
    """Combines all lanes into one, by halves."""
    half, odd = divmod(values.lanes, 2)
    if not half:
        return values
    total = _folded(combine(values.picked(range(half)), values.picked(range(half, 2 * half))), combine)
    return combine(total, values.picked([2 * half])) if odd else total
