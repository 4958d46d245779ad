"""Compiles kernels for this CPU, and runs steps of them with no Python in between. It needs no torch.

In memory, a step is its function's address, a count of words, and those words, which the function is given.
"""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from typing import NamedTuple

import numpy as np
from llvmlite import binding

from axiomrl.compiler.ir import Kernel

ALIGNMENT = 64  # bytes, which is a cache line
OPENMP = ("GOMP_parallel", "omp_get_thread_num", "omp_get_num_threads")
# `@run` makes `count` steps. `@some` makes every `period`th of them, which is one thread's share.
RUNNER = """
@fault = global [2 x i64] zeroinitializer
define void @some(ptr %steps, i64 %count, i64 %first, i64 %period) nounwind {
start:
  br label %check
check:
  %step = phi ptr [%steps, %start], [%following, %next]
  %number = phi i64 [0, %start], [%later, %next]
  %due = phi i64 [%first, %start], [%due.next, %next]
  %is_done = icmp eq i64 %number, %count
  br i1 %is_done, label %done, label %read
read:
  %function = load ptr, ptr %step
  %at_length = getelementptr i64, ptr %step, i64 1
  %length = load i64, ptr %at_length
  %words = getelementptr i64, ptr %step, i64 2
  %is_due = icmp eq i64 %number, %due
  br i1 %is_due, label %call, label %next
call:
  call void %function(ptr %words)
  %due.later = add i64 %due, %period
  br label %next
next:
  %due.next = phi i64 [%due, %read], [%due.later, %call]
  %following = getelementptr i64, ptr %words, i64 %length
  %later = add i64 %number, 1
  br label %check
done:
  ret void
}
define void @in_turn(ptr %words) nounwind {
  %count = load i64, ptr %words
  %steps = getelementptr i64, ptr %words, i64 1
  call void @some(ptr %steps, i64 %count, i64 0, i64 1)
  ret void
}
define i64 @run(ptr %steps, i64 %count) nounwind {
  store i64 0, ptr @fault
  call void @some(ptr %steps, i64 %count, i64 0, i64 1)
  %fault = load i64, ptr @fault
  ret i64 %fault
}
"""
THREADED_RUNNER = """
declare void @GOMP_parallel(ptr, ptr, i32, i32)
declare i32 @omp_get_thread_num()
declare i32 @omp_get_num_threads()
define void @share(ptr %words) nounwind {
  %count = load i64, ptr %words
  %steps = getelementptr i64, ptr %words, i64 1
  %thread = call i32 @omp_get_thread_num()
  %threads = call i32 @omp_get_num_threads()
  %first = zext i32 %thread to i64
  %period = zext i32 %threads to i64
  call void @some(ptr %steps, i64 %count, i64 %first, i64 %period)
  ret void
}
define void @together(ptr %words) nounwind {
  call void @GOMP_parallel(ptr @share, ptr %words, i32 0, i32 0)
  ret void
}
"""


class Place(NamedTuple):
    buffer: int
    offset: int  # in bytes


class Call(NamedTuple):
    function: str
    places: tuple[Place, ...]


class Group(NamedTuple):
    """Steps that are made "in_turn", or "together" on torch's threads."""

    function: str
    steps: Sequence["Call | Group"]


def compile_kernels(kernels: dict[str, Kernel], threaded: bool) -> bytes:
    """Returns an object file, which suits only a CPU like this one."""
    parts = [RUNNER, THREADED_RUNNER * threaded]
    parts += sorted({line for kernel in kernels.values() for line in kernel.declarations})
    for name, kernel in kernels.items():
        header = f'define void @{name}(ptr %addresses) nounwind "min-legal-vector-width"="512" {{'
        parts += [header, *kernel.lines, "ret void", "}"]
    return _compiled("\n".join(parts))


@lru_cache(32)  # a sweep's runs, and a population's members, often have the same kernels
def _compiled(text: str) -> bytes:
    module = binding.parse_assembly(text, binding.create_context())
    module.verify()
    return _target().emit_object(module)


@cache
def _host() -> binding.Target:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.Target.from_default_triple()


def _target() -> binding.TargetMachine:
    features = binding.get_host_cpu_features().flatten()
    return _host().create_target_machine(binding.get_host_cpu_name(), features, opt=1, jit=True)


class Machine:
    """An object file, loaded into this process. `openmp` is the library whose threads it may use."""

    def __init__(self, code: bytes, openmp: ctypes.CDLL | None = None) -> None:
        for name in OPENMP if openmp else ():
            binding.add_symbol(name, ctypes.cast(getattr(openmp, name), ctypes.c_void_p).value)
        self._engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _target())
        self._engine.add_object_file(binding.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        self._address = cache(self._engine.get_function_address)
        self._run = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)(self._address("run"))
        self._tables: list[np.ndarray] = []

    def link(self, parts: Sequence[tuple[Sequence[Call | Group], Sequence[int]]]) -> Callable[[int], int]:
        """Takes lists of steps, each with the addresses of its buffers. Returns a function that runs so many.

        That function returns whether an index was out of range, and lasts as long as this machine.
        """
        words = [word for steps, at in parts for word in self._words(Group("in_turn", steps), at)]
        self._tables.append(np.array(words, np.int64))
        return partial(self._run, self._tables[-1].ctypes.data)

    def _words(self, step: Call | Group, addresses: Sequence[int]) -> list[int]:
        if isinstance(step, Call):
            words = [addresses[buffer] + offset for buffer, offset in step.places]
        else:
            words = [len(step.steps), *(word for one in step.steps for word in self._words(one, addresses))]
        return [self._address(step.function), len(words), *words]


def aligned_bytes(size: int) -> np.ndarray:
    """Zeros that begin at a cache line."""
    block = np.zeros(size + ALIGNMENT, np.uint8)
    return block[-block.ctypes.data % ALIGNMENT :][:size]
