"""A recorded call that is made again as machine code, in the process that recorded it."""

import ctypes
from collections.abc import Callable
from functools import cache, partial
from itertools import groupby
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from axiomrl.compiler.machine import OPENMP, Machine, compile_kernels
from axiomrl.compiler.recording import Recording
from axiomrl.compiler.steps import InTorch, Steps, View


class Program:
    """Runs `call` once, to record it. Each `replay` then reads and writes the tensors that the call did.

    So a replay also writes to the call's `result`. It may use the scratch memory of the program `sharing`.
    """

    def __init__(self, call: Callable[[], Any], sharing: "Program | None" = None) -> None:
        threads = torch.get_num_threads() if _openmp() else 1
        steps = Steps(threads)
        with Recording(steps):
            self.result = call()
        offsets, size = steps.lay_out_scratch()
        has_room = sharing is not None and len(sharing._scratch) >= size
        self._scratch: Tensor = (
            sharing._scratch if sharing and has_room else torch.empty(size, dtype=torch.uint8)
        )
        self._memory = [  # each buffer's storage, and its offset in that
            (self._scratch.untyped_storage(), offsets[number]) if buffer.kept is None else (buffer.kept, 0)
            for number, buffer in enumerate(steps.buffers)
        ]
        self._machine = Machine(compile_kernels(steps.kernels, threads > 1), _openmp())
        self.in_torch = [step.operation for step in steps.made if isinstance(step, InTorch)]
        addresses = [storage.data_ptr() + offset for storage, offset in self._memory]
        self._parts: list[Callable[[], Any]] = []
        for is_in_torch, group in groupby(steps.made, lambda step: isinstance(step, InTorch)):
            run: Any = list(group)
            if is_in_torch:
                self._parts += map(self._calling_torch, run)
            else:
                self._parts.append(partial(self._machine.link([(run, addresses)]), 1))

    def replay(self) -> None:
        for part in self._parts:
            if part():
                raise IndexError("an index is out of range in compiled code; --no-compile shows which")

    def _calling_torch(self, step: InTorch) -> Callable[[], None]:
        def is_view(value: Any) -> bool:
            return isinstance(value, View)

        arguments, options = tree_map(
            lambda value: self._tensor(value) if is_view(value) else value, step.arguments, is_leaf=is_view
        )
        targets = {place: self._tensor(view) for place, view in step.results.items()}

        def call() -> None:
            result = step.operation(*arguments, **options)
            if targets:
                results = [one for one in tree_leaves(result) if isinstance(one, Tensor)]
                for place, target in targets.items():
                    target.copy_(results[place])

        return call

    def _tensor(self, view: View) -> Tensor:
        storage, start = self._memory[view.place.buffer]
        offset = (start + view.place.offset) // view.dtype.itemsize
        return torch.empty(0, dtype=view.dtype).set_(storage, offset, view.shape, view.strides)


@cache
def _openmp() -> ctypes.CDLL | None:
    """The library of torch's threads, if it has OpenMP's. A second pool would fight them for the CPUs."""
    library = ctypes.CDLL(torch._C.__file__)
    return library if all(hasattr(library, name) for name in OPENMP) else None
