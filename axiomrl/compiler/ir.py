"""Writes a kernel in LLVM's intermediate representation (IR), with vectors that Python's operators work on.

Kernels come out already vectorised, so LLVM only has to pick instructions. That takes a few milliseconds.
"""

import struct
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

import numpy as np

TYPES = {
    **{"bool": "i1", "uint8": "i8", "int8": "i8", "int16": "i16", "int32": "i32", "int64": "i64"},
    **{"float32": "float", "float64": "double"},
}
SIZES = {dtype: np.dtype(dtype).itemsize for dtype in TYPES}
UNSIGNED = ("bool", "uint8")


class Pointer(NamedTuple):
    """The place of one element."""

    name: str
    dtype: str


class Kernel:
    """A function that is given a list of addresses, one for each of `dtypes`."""

    def __init__(self, dtypes: Iterable[str]) -> None:
        self.lines = ["start:"]
        self.declarations: set[str] = set()
        self._block = "%start"
        self._numbers = count()
        listed = Pointer("%addresses", "int64")
        self.pointers = [
            Pointer(self.emit(f"load ptr, ptr {self.moved(listed, place).name}"), dtype)
            for place, dtype in enumerate(dtypes)
        ]

    def emit(self, instruction: str) -> str:
        """Adds an instruction, and returns the name of its result."""
        name = f"%v{next(self._numbers)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def moved(self, pointer: Pointer, elements: int | str) -> Pointer:
        if elements == 0:
            return pointer
        moved = f"getelementptr [{SIZES[pointer.dtype]} x i8], ptr {pointer.name}, i64 {elements}"
        return Pointer(self.emit(moved), pointer.dtype)

    def constant(self, value: Any, dtype: str, lanes: int) -> "Vector":
        if dtype.startswith("float"):
            with np.errstate(over="ignore"):
                text = "0x" + struct.pack(">d", np.dtype(dtype).type(value)).hex()
        else:
            text = str(int(bool(value) if dtype == "bool" else value))
        return Vector(self, f"splat ({TYPES[dtype]} {text})", dtype, lanes)

    def load(self, pointer: Pointer, lanes: int, stride: int = 1) -> "Vector":
        stored = "uint8" if pointer.dtype == "bool" else pointer.dtype
        if stride == 0 and lanes > 1:
            return self.load(pointer, 1).picked([0] * lanes)
        kind = f"<{lanes} x {TYPES[stored]}>"
        if stride == 1 or lanes == 1:
            name = self.emit(f"load {kind}, ptr {pointer.name}, align 1")
        else:  # one by one, since many CPUs are slow at gathering
            name = "poison"
            for lane in range(lanes):
                one = self.emit(f"load {TYPES[stored]}, ptr {self.moved(pointer, lane * stride).name}")
                name = self.emit(f"insertelement {kind} {name}, {TYPES[stored]} {one}, i32 {lane}")
        return Vector(self, name, stored, lanes).to(pointer.dtype)

    def store(self, values: "Vector", pointer: Pointer, stride: int = 1) -> None:
        values = values.to(pointer.dtype).to("uint8" if pointer.dtype == "bool" else pointer.dtype)
        if stride == 1 or values.lanes == 1:
            self.lines.append(f"store {values}, ptr {pointer.name}, align 1")
            return
        for lane in range(values.lanes):
            self.store(values.picked([lane]), self.moved(pointer, lane * stride))

    def loop(
        self,
        turns: int,
        pointers: Sequence[Pointer],
        strides: Sequence[int],
        body: Callable[[list[Pointer], list["Vector"]], list["Vector"]],
        totals: Sequence["Vector"] = (),
    ) -> list["Vector"]:
        """Repeats `body`, giving it the pointers as they advance, and the totals that it last returned."""
        if turns < 2:
            return body(list(pointers), list(totals)) if turns else list(totals)
        label, before = f"loop{next(self._numbers)}", self._block
        self.lines += [f"br label %{label}", f"{label}:"]
        self._block = f"%{label}"
        top = len(self.lines)
        turn = f"%{label}.turn"
        here = [Pointer(f"%{label}.p{place}", one.dtype) for place, one in enumerate(pointers)]
        sums = [Vector(self, f"%{label}.t{place}", one.dtype, one.lanes) for place, one in enumerate(totals)]
        results = body(here, sums)
        advanced = [self.moved(pointer, stride) for pointer, stride in zip(here, strides, strict=True)]
        following = self.emit(f"add i64 {turn}, 1")
        carried = [(turn, "i64", "0", following)]
        carried += [(a.name, "ptr", b.name, c.name) for a, b, c in zip(here, pointers, advanced, strict=True)]
        carried += [(a.name, a.type, b.name, c.name) for a, b, c in zip(sums, totals, results, strict=True)]
        self.lines[top:top] = [
            f"{name} = phi {kind} [{first}, {before}], [{later}, {self._block}]"
            for name, kind, first, later in carried
        ]
        goes_on = self.emit(f"icmp ne i64 {following}, {turns}")
        self.lines += [f"br i1 {goes_on}, label %{label}, label %{label}.end", f"{label}.end:"]
        self._block = f"%{label}.end"
        return results


@dataclass(frozen=True, eq=False)
class Vector:
    """Some `lanes` of one dtype. An operation's other side is a number, or a vector of the same kind."""

    kernel: Kernel
    name: str
    dtype: str
    lanes: int

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    @property
    def type(self) -> str:
        return f"<{self.lanes} x {TYPES[self.dtype]}>"

    @property
    def is_float(self) -> bool:
        return self.dtype.startswith("float")

    def like(self, value: Any) -> "Vector":
        if isinstance(value, Vector):
            return value.to(self.dtype)
        return self.kernel.constant(value, self.dtype, self.lanes)

    def to(self, dtype: str) -> "Vector":
        """Converts the values, as torch does."""
        if dtype == "bool" and self.dtype != "bool":
            return self != 0
        if TYPES[dtype] == TYPES[self.dtype]:
            return Vector(self.kernel, self.name, dtype, self.lanes)
        grows = SIZES[dtype] >= SIZES[self.dtype]
        if self.is_float:
            how = ("fpext" if grows else "fptrunc") if dtype.startswith("float") else "fptosi"
        elif dtype.startswith("float"):
            how = "uitofp" if self.dtype in UNSIGNED else "sitofp"
        else:
            how = ("zext" if self.dtype in UNSIGNED else "sext") if grows else "trunc"
        result = self._result(f"{how} {self} to <{self.lanes} x {TYPES[dtype]}>", dtype)
        return result._result(f"freeze {result}") if how == "fptosi" else result  # NaN gives some integer

    def bits_as(self, dtype: str) -> "Vector":
        return self._result(f"bitcast {self} to <{self.lanes} x {TYPES[dtype]}>", dtype)

    def picked(self, lanes: Iterable[int], following: "Vector | None" = None) -> "Vector":
        """Those lanes, of this vector and the one `following` it. With none, further lanes are 0."""
        places = [f"i32 {lane}" for lane in lanes]
        order = f"<{len(places)} x i32> <{', '.join(places)}>"
        name = self.kernel.emit(f"shufflevector {self}, {following or self.like(0)}, {order}")
        return Vector(self.kernel, name, self.dtype, len(places))

    def intrinsic(self, name: str, *others: Any) -> "Vector":
        """Calls one of LLVM's own functions of floats."""
        arguments = [self, *map(self.like, others)]
        function = f"{self.type} @llvm.{name}.v{self.lanes}f{8 * SIZES[self.dtype]}"
        self.kernel.declarations.add(f"declare {function}({', '.join([self.type] * len(arguments))})")
        return self._result(f"call {function}({', '.join(map(str, arguments))})")

    def times_plus(self, factor: Any, term: Any) -> "Vector":
        return self.intrinsic("fmuladd", factor, term)

    def choose(self, chosen: Any, other: Any) -> "Vector":
        """As `torch.where`, with this vector as the condition."""
        model = chosen if isinstance(chosen, Vector) else other
        return model._result(f"select {self}, {model.like(chosen)}, {model.like(other)}")

    def _result(self, instruction: str, dtype: str = "") -> "Vector":
        return Vector(self.kernel, self.kernel.emit(instruction), dtype or self.dtype, self.lanes)

    def _with(self, other: Any, of_floats: str, of_integers: str = "", of_flags: str = "") -> "Vector":
        how = of_floats if self.is_float else (self.dtype == "bool" and of_flags) or of_integers
        return self._result(f"{how} {self}, {self.like(other).name}")

    def _compared(self, other: Any, relation: str) -> "Vector":
        if self.is_float:
            how = "fcmp une" if relation == "ne" else f"fcmp o{relation}"
        else:
            sign = "" if relation in ("eq", "ne") else "u" if self.dtype in UNSIGNED else "s"
            how = f"icmp {sign}{relation}"
        return self._result(f"{how} {self}, {self.like(other).name}", "bool")

    def __add__(self, other: Any) -> "Vector":
        return self._with(other, "fadd", "add", "or")

    def __sub__(self, other: Any) -> "Vector":
        return self._with(other, "fsub", "sub")

    def __mul__(self, other: Any) -> "Vector":
        return self._with(other, "fmul", "mul")

    def __truediv__(self, other: Any) -> "Vector":
        return self._with(other, "fdiv")

    __radd__ = __add__
    __rmul__ = __mul__

    def __rsub__(self, other: Any) -> "Vector":
        return self.like(other) - self

    def __rtruediv__(self, other: Any) -> "Vector":
        return self.like(other) / self

    def __neg__(self) -> "Vector":
        return self._result(f"fneg {self}") if self.is_float else 0 - self

    def __abs__(self) -> "Vector":
        return self.intrinsic("fabs") if self.is_float else (self < 0).choose(-self, self)

    def __and__(self, other: Any) -> "Vector":
        return self._with(other, "", "and")

    def __or__(self, other: Any) -> "Vector":
        return self._with(other, "", "or")

    def __xor__(self, other: Any) -> "Vector":
        return self._with(other, "", "xor")

    def __invert__(self) -> "Vector":
        return self ^ -1

    def __lshift__(self, bits: int) -> "Vector":
        return self._with(bits, "", "shl")

    def __rshift__(self, bits: int) -> "Vector":
        """Shifts zeros in."""
        return self._with(bits, "", "lshr")

    def __eq__(self, other: Any) -> "Vector":  # type: ignore[override]
        return self._compared(other, "eq")

    def __ne__(self, other: Any) -> "Vector":  # type: ignore[override]
        return self._compared(other, "ne")

    def __lt__(self, other: Any) -> "Vector":
        return self._compared(other, "lt")

    def __le__(self, other: Any) -> "Vector":
        return self._compared(other, "le")

    def __gt__(self, other: Any) -> "Vector":
        return self._compared(other, "gt")

    def __ge__(self, other: Any) -> "Vector":
        return self._compared(other, "ge")
