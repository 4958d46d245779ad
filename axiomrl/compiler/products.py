"""The kernel of a float32 matrix product, laid out as by Goto and van de Geijn (2008).

A panel of the right matrix's columns is packed so that it stays in the nearest cache. Tiles of the result, a
few rows by that panel's width, are then summed in registers. Each element is summed in the same order,
whatever tile or thread it falls in.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from llvmlite import binding

from axiomrl.compiler.ir import Kernel, Pointer, Vector

DEEPEST = 256  # terms of one kernel's sums; a longer sum is several calls
FEWEST_TO_PACK = 16  # rows, which pay for copying a panel that could be read where it is
Strides = tuple[int, int]


class Product(NamedTuple):
    """out = alpha * left @ right + beta * addend. The kernel is given those four arrays, out first."""

    rows: int
    depth: int
    columns: int
    out: Strides
    left: Strides
    right: Strides
    addend: Strides
    alpha: float
    beta: float

    def transposed(self) -> "Product":
        """The same work, for a kernel that is given `right` before `left`."""
        strides = (own[::-1] for own in (self.out, self.right, self.left, self.addend))
        return Product(self.columns, self.depth, self.rows, *strides, self.alpha, self.beta)  # type: ignore[call-arg,arg-type]

    def cost(self) -> float:
        """In multiplications of vectors. An element that is moved alone costs about three."""
        packing = 0 if self.right[1] == 1 else 1 if self.right[0] == 1 else 3
        storing = 0 if self.out[1] == 1 else 3 * math.ceil(self.depth / DEEPEST)
        vectors = math.ceil(self.columns / registers()[0])
        return self.rows * self.depth * vectors + self.columns * (packing * self.depth + storing * self.rows)


@cache
def registers() -> tuple[int, int]:
    """The floats in one of this CPU's vector registers, and how many registers a tile may fill."""
    features = binding.get_host_cpu_features()
    return (16, 16) if features.get("avx512f") else (8, 12) if features.get("avx") else (4, 12)


def product_kernel(work: Product) -> Kernel:
    kernel = Kernel(["float32"] * 4)
    lanes, most = registers()
    widest = 2 * lanes
    packed = Pointer(kernel.emit(f"alloca [{work.depth * widest} x float], align 64"), "float32")

    def panel(pointers: list[Pointer], width: int) -> list[Vector]:
        out, left, right, addend = pointers
        padded, stride = width, work.right[0]
        if work.right[1] != 1 or work.rows >= FEWEST_TO_PACK:
            padded = stride = 1 << (width - 1).bit_length()
            _pack(kernel, work, right, packed, width, padded)
            right = packed

        def tile(pointers: list[Pointer], height: int) -> list[Vector]:
            def add_term(here: list[Pointer], sums: list[Vector]) -> list[Vector]:
                across = kernel.load(here[1], padded)
                down = (kernel.moved(here[0], row * work.left[0]) for row in range(height))
                pairs = zip(down, sums, strict=True)
                return [kernel.load(one, padded, 0).times_plus(across, total) for one, total in pairs]

            zeros = [kernel.constant(0, "float32", padded)] * height
            sums = kernel.loop(work.depth, [pointers[1], right], [work.left[1], stride], add_term, zeros)
            for row, total in enumerate(sums):
                total = total if padded == width else total.picked(range(width))
                total = total if work.alpha == 1 else total * work.alpha
                if work.beta:
                    added = kernel.load(
                        kernel.moved(pointers[2], row * work.addend[0]), width, work.addend[1]
                    )
                    total += added if work.beta == 1 else added * work.beta
                kernel.store(total, kernel.moved(pointers[0], row * work.out[0]), work.out[1])
            return []

        height = most // 2 if padded > lanes else 8
        _in_pieces(
            kernel, work.rows, height, [out, left, addend], [work.out[0], work.left[0], work.addend[0]], tile
        )
        return []

    _in_pieces(
        kernel, work.columns, widest, kernel.pointers, [work.out[1], 0, work.right[1], work.addend[1]], panel
    )
    return kernel


def _in_pieces(
    kernel: Kernel,
    size: int,
    piece: int,
    pointers: list[Pointer],
    strides: list[int],
    body: Callable[[list[Pointer], int], list[Vector]],
) -> None:
    """Calls `body` for each whole piece of an axis, and for what is left over."""
    turns, rest = divmod(size, piece)
    kernel.loop(turns, pointers, [piece * stride for stride in strides], lambda here, _: body(here, piece))
    if rest:
        pairs = zip(pointers, strides, strict=True)
        body([kernel.moved(pointer, turns * piece * stride) for pointer, stride in pairs], rest)


def _pack(kernel: Kernel, work: Product, right: Pointer, packed: Pointer, width: int, padded: int) -> None:
    """Copies a panel into rows of `padded` floats that lie end to end."""

    def copy(here: list[Pointer], count: int) -> list[Vector]:
        if count == 4 and work.right[0] == 1 and width == padded >= 4:
            rows = _four_rows(kernel, here[0], width, work.right[1])
        else:
            starts = (kernel.moved(here[0], row * work.right[0]) for row in range(count))
            rows = [kernel.load(start, width, work.right[1]) for start in starts]
        for row, values in enumerate(rows):
            values = values.picked(min(lane, width) for lane in range(padded)) if padded > width else values
            kernel.store(values, kernel.moved(here[1], row * padded))
        return []

    together = 4 if work.right[0] == 1 and width == padded >= 4 else 1
    _in_pieces(kernel, work.depth, together, [right, packed], [work.right[0], padded], copy)


def _four_rows(kernel: Kernel, start: Pointer, width: int, stride: int) -> list[Vector]:
    """Reads four rows of a matrix that is stored by columns, as 4 x 4 blocks that are turned in registers."""
    vectors = []
    for first in range(4):
        pieces = [kernel.load(kernel.moved(start, column * stride), 4) for column in range(first, width, 4)]
        while len(pieces) > 1:
            pairs = zip(pieces[::2], pieces[1::2], strict=True)
            pieces = [one.picked(range(2 * one.lanes), other) for one, other in pairs]
        vectors += pieces
    for _ in range(2):
        vectors = [
            one.picked(
                (
                    block + half + lane // 2 + lane % 2 * width
                    for block in range(0, width, 4)
                    for lane in range(4)
                ),
                other,
            )
            for one, other in zip(vectors[:2], vectors[2:], strict=True)
            for half in (0, 2)
        ]
    return vectors
