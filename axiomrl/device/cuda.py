"""Keeps a process's CUDA work on the GPUs that it was given.

Whatever names no GPU, such as pinning memory or leaving a stream, goes to its thread's current one, which
is GPU 0 at first. That would open a context there, which takes hundreds of megabytes of someone else's GPU.
"""

from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor


def generator_for(device: torch.device) -> torch.Generator:
    """Returns a new random generator on that GPU, or on the CPU for any other kind of device."""
    return torch.Generator(device if device.type == "cuda" else "cpu")


def make_current(device: torch.device | str) -> None:
    """Makes a GPU this thread's current one, for code that says just "cuda". A CPU changes nothing."""
    device = torch.device(device)
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)


def as_current(device: torch.device | str) -> AbstractContextManager[Any]:
    return torch.cuda.device(device) if torch.device(device).type == "cuda" else nullcontext()


def host_buffer(*shape: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Zeros on the host, for transfers to or from that device. For a GPU they are pinned."""
    with as_current(device):
        return torch.zeros(shape, dtype=dtype, pin_memory=device.type == "cuda")


class SideStreams(NamedTuple):
    """The two streams of a GPU that are used beside its default one."""

    capture: torch.cuda.Stream
    upload: torch.cuda.Stream


@cache
def side_streams(index: int) -> SideStreams:
    """A GPU's side streams are taken once, since torch gives out 32 streams in turn.

    With a new one each time, an upload would some day get the stream that is being captured, and every
    stream would keep a cuBLAS workspace.
    """
    with torch.cuda.device(index):
        return SideStreams(torch.cuda.Stream(), torch.cuda.Stream())


def is_simulated() -> bool:
    """Whether torch reports a CUDA device though it was built for none, as it does in the project's tests."""
    return not (torch.version.cuda or torch.version.hip) and torch.cuda.is_available()
