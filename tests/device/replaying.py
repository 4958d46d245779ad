"""Stands in for CUDA's capture on a CPU.

As a CUDA graph does, it replays the same operations on the same memory, with every Python value frozen.
"""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("a graph cannot wait for the device")
        self.calls.append((func, args, kwargs or {}, result := func(*args, **kwargs or {})))
        return result

    @torch.no_grad()
    def replay(self):
        for func, args, kwargs, result in self.calls:
            if not func.is_view:
                for old, new in zip(tree_leaves(result), tree_leaves(func(*args, **kwargs)), strict=True):
                    if old is not new:
                        old.data.copy_(new)


def capture(run, device):
    with Recorder() as recorder:
        output = run()
    return recorder.replay, output
