"""The steps of a program, as they are gathered: calls of kernels on the memory that tensors name."""

import math
import weakref
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, UntypedStorage

from axiomrl.compiler import loops
from axiomrl.compiler.ir import TYPES, Kernel, Vector
from axiomrl.compiler.machine import ALIGNMENT, Call, Group, Place
from axiomrl.compiler.products import DEEPEST, Product, product_kernel

DTYPES = {getattr(torch, name): name for name in TYPES}
# The least work that pays for handing it to another thread.
THREAD_ELEMENTS, THREAD_MULTIPLICATIONS = 16_384, 500_000
SPACING = 3 * ALIGNMENT  # between buffers, since those a power of two apart would evict each other


@dataclass
class Buffer:
    """A tensor's storage. One that outlives the recording is `kept`; the others are scratch memory."""

    storage: Callable[[], UntypedStorage | None]
    kept: UntypedStorage | None
    size: int = 0
    first: int = -1  # step that uses it
    last: int = -1


class View(NamedTuple):
    """Stands for a tensor, without keeping its memory alive."""

    place: Place
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype


class InTorch(NamedTuple):
    """An operation that has no kernel here. It is called with tensors for the views in `arguments`."""

    operation: Callable[..., Any]
    arguments: Any
    results: dict[int, View]  # those that it makes anew, by their place among its results


class Steps:
    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.made: list[Call | Group | InTorch] = []
        self.kernels: dict[str, Kernel] = {}
        self.buffers: list[Buffer] = []
        self._names: dict[Hashable, str] = {}
        self._numbers: weakref.WeakKeyDictionary[UntypedStorage, int] = weakref.WeakKeyDictionary()

    def buffer_of(self, tensor: Tensor, is_new: bool = False) -> int:
        """Memory that was there before the recording began is kept."""
        storage = tensor.untyped_storage()
        number = self._numbers.get(storage)
        if number is None:
            number = self._numbers[storage] = len(self.buffers)
            self.buffers.append(Buffer(weakref.ref(storage), None if is_new else storage))
        self.buffers[number].size = storage.nbytes()
        return number

    def scratch(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        tensor = torch.empty(shape, dtype=dtype)
        self.buffer_of(tensor, is_new=True)
        return tensor

    def view(self, tensor: Tensor) -> View:
        """Also notes that the next step uses the tensor."""
        number = self.buffer_of(tensor)
        buffer = self.buffers[number]
        buffer.last = len(self.made)
        buffer.first = buffer.last if buffer.first < 0 else buffer.first
        place = Place(number, int(tensor.storage_offset()) * tensor.element_size())
        return View(place, tuple(tensor.shape), tensor.stride(), tensor.dtype)

    def formula(
        self, formula: Callable[..., Any], outputs: Sequence[Tensor], *arguments: Any, **options: Any
    ) -> None:
        """Gives each element of the `outputs` the formula's value, with a vector for each tensor argument."""
        shape = outputs[0].shape
        if not shape.numel():
            return
        inputs = [one.expand(shape) for one in arguments if isinstance(one, Tensor)]
        views = [self.view(tensor) for tensor in (*outputs, *inputs)]
        numbers = [... if isinstance(one, Tensor) else one for one in arguments]

        def with_numbers(*vectors: Vector) -> Any:
            given = iter(vectors)
            return formula(*(next(given) if one is ... else one for one in numbers), **options)

        make = partial(loops.formula_kernel, outputs=len(outputs), formula=with_numbers)
        axes = loops.simplified(shape, [view.strides for view in views])
        self._add_loop(make, (formula, repr((numbers, options))), axes, views, may_split=True)

    def copy(self, target: Tensor, source: Tensor) -> None:
        self.formula(same, [target], source)

    def reduce(self, reduction: loops.Reduction, target: Tensor, source: Tensor, axes: Sequence[int]) -> None:
        shape = [1 if axis in axes else size for axis, size in enumerate(source.shape)]
        views = [self.view(target.view(shape).expand(source.shape)), self.view(source)]
        merged = loops.simplified(source.shape, [view.strides for view in views], leading=1)
        make = partial(loops.reduction_kernel, reduction=reduction)
        self._add_loop(make, reduction, merged, views, may_split=len(merged) > 1 and merged[0].strides[0] > 0)

    def by_index(self, how: str, target: Tensor, source: Tensor, axis: int, index: Tensor) -> None:
        """As `gather` if `how` is to "read", `scatter` to "write", and `scatter_add` to "add"."""
        views = [self.view(tensor) for tensor in (target, source, index)]
        strides = [list(view.strides) for view in views]
        side = int(how == "read")
        indexed = loops.Axis(views[side].shape[axis], (strides[side][axis],))
        strides[side][axis] = 0
        axes = loops.simplified(index.shape, strides, leading=1 - side)
        make = partial(loops.index_kernel, indexed=indexed, how=how)
        self._add_loop(make, (indexed, how), axes, views, may_split=False)

    def product(
        self, out: Tensor, left: Tensor, right: Tensor, addend: Tensor, alpha: float, beta: float
    ) -> None:
        """Takes batches of matrices, [K, rows, columns]."""
        views = [self.view(tensor) for tensor in (out, left, right, addend.expand(out.shape))]
        count, rows, depth = left.shape
        strides: Any = [_matrix_strides(view) for view in views]
        work = Product(rows, depth, right.shape[2], *strides, alpha, beta)  # type: ignore[call-arg]
        if work.transposed().cost() < work.cost():
            work, views = work.transposed(), [views[0], views[2], views[1], views[3]]
        threads = min(self.threads, 1 + int(count * 8 * work.cost()) // (2 * THREAD_MULTIPLICATIONS))
        tasks = []
        for matrix in range(count):
            starts = [_moved(view, matrix * view.strides[0]) for view in views]
            for first, size in _pieces(work.rows, threads // math.gcd(threads, count)):
                moves = (work.out[0], work.left[0], 0, work.addend[0])
                places = [_moved(view, first * move) for view, move in zip(starts, moves, strict=True)]
                tasks.append(self._summed_in_parts(work._replace(rows=size), *places))
        self.made.append(Group("together" if threads > 1 else "in_turn", tasks))

    def _summed_in_parts(self, work: Product, out: View, left: View, right: View, addend: View) -> Group:
        calls = []
        for first in range(0, work.depth, DEEPEST):
            part = work._replace(depth=min(DEEPEST, work.depth - first))
            if first:
                part, addend = part._replace(addend=work.out, beta=1), out
            views = out, _moved(left, first * work.left[1]), _moved(right, first * work.right[0]), addend
            calls.append(self._call(part, partial(product_kernel, part), views))
        return Group("in_turn", calls)

    def _add_loop(
        self,
        make: Callable[..., Kernel],
        key: Hashable,
        axes: tuple[loops.Axis, ...],
        views: list[View],
        may_split: bool,
    ) -> None:
        dtypes = tuple(DTYPES[view.dtype] for view in views)
        elements = math.prod(axis.size for axis in axes)
        calls = []
        for first, size in _pieces(axes[0].size, min(self.threads, elements // THREAD_ELEMENTS) * may_split):
            part = (axes[0]._replace(size=size), *axes[1:])
            starts = [_moved(view, first * move) for view, move in zip(views, axes[0].strides, strict=True)]
            calls.append(self._call((key, part, dtypes), partial(make, part, dtypes), starts))
        self.made.append(Group("together", calls) if len(calls) > 1 else calls[0])

    def _call(self, key: Hashable, make: Callable[[], Kernel], views: Sequence[View]) -> Call:
        if key not in self._names:
            self._names[key] = name = f"kernel{len(self._names)}"
            self.kernels[name] = make()
        return Call(self._names[key], tuple(view.place for view in views))

    def lay_out_scratch(self) -> tuple[dict[int, int], int]:
        """Returns the offset of each buffer that is not kept, and the bytes that they need together.

        A buffer takes the place of the latest one of its size that is done with, which is still in the cache.
        """
        events = []
        for number, buffer in enumerate(self.buffers):
            if buffer.kept is None:
                buffer.kept = buffer.storage()
            if buffer.kept is None:
                events += [(buffer.first, False, number), (buffer.last, True, number)]
        offsets: dict[int, int] = {}
        free: dict[int, list[int]] = defaultdict(list)
        end = 0
        for _, is_done, number in sorted(events):
            size = spaced(self.buffers[number].size)
            if is_done:
                free[size].append(offsets[number])
            elif free[size]:
                offsets[number] = free[size].pop()
            else:
                offsets[number], end = end, end + size
        return offsets, end


def spaced(size: int) -> int:
    """The room that a buffer of so many bytes is given."""
    return size + -size % ALIGNMENT + SPACING * (size >= 1024)


def same(values: Any) -> Any:
    return values


def _moved(view: View, elements: int) -> View:
    if not elements:
        return view
    return view._replace(place=Place(view.place.buffer, view.place.offset + elements * view.dtype.itemsize))


def _matrix_strides(view: View) -> tuple[int, ...]:
    return tuple(
        stride if size > 1 else 1 for size, stride in zip(view.shape[1:], view.strides[1:], strict=True)
    )


def _pieces(size: int, count: int) -> list[tuple[int, int]]:
    """The starts and sizes of up to `count` pieces, of which all but the last are alike."""
    piece = math.ceil(size / max(count, 1))
    return [(first, min(piece, size - first)) for first in range(0, size, piece)]
