"""Sums and maxima over the learners of a data-parallel run. In any other process each has one term."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import torch
from torch import Tensor, distributed

PATIENCE = timedelta(days=7)  # the runner's watchdog finds a stall, and knows a slow env from one
_has_joined = False


class RankLostError(Exception):
    """Another learner is gone."""


def join(meeting_file: str, rank: int, count: int, on_gpus: bool) -> None:
    """Makes this process one of `count` learners, each on the GPU of its rank if `on_gpus`."""
    global _has_joined
    if on_gpus:
        torch.cuda.set_device(rank)
    backend = "cpu:gloo,cuda:nccl" if on_gpus else "gloo"
    store = distributed.FileStore(meeting_file, count)
    with _together():
        distributed.init_process_group(backend, store=store, rank=rank, world_size=count, timeout=PATIENCE)
    _has_joined = True


def summed(*tensors: Tensor) -> list[Tensor]:
    """Sums tensors over the learners, in one exchange and with no gradient. Every rank gets the same bits."""
    if not _has_joined:
        return list(tensors)
    dtype = torch.float64 if any(tensor.dtype == torch.float64 for tensor in tensors) else torch.float32
    flat = torch.cat([tensor.detach().reshape(-1).to(dtype) for tensor in tensors])
    with _together():
        distributed.all_reduce(flat)
    pieces = flat.split([tensor.numel() for tensor in tensors])
    return [piece.view(tensor.shape) for piece, tensor in zip(pieces, tensors, strict=True)]


def largest(tensor: Tensor) -> Tensor:
    """Overwrites the tensor with the maximum of all learners', and returns it."""
    if _has_joined:
        with _together():
            distributed.all_reduce(tensor, distributed.ReduceOp.MAX)
    return tensor


def wait_for_all() -> None:
    summed(torch.zeros(1))


def from_first_rank(tensor: Tensor) -> Tensor:
    """Overwrites the tensor with the first learner's, and returns it."""
    with _together():
        distributed.broadcast(tensor, 0)
    return tensor


@contextmanager
def _together() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise RankLostError(str(error)) from error


def masked_mean(values: Tensor, valid: Tensor) -> Tensor:
    """The mean of values [..., T, B] over the valid [T, B] of all learners; 0 if none is."""
    return summed(share_of_mean(values, valid))[0]


def share_of_mean(values: Tensor, valid: Tensor) -> Tensor:
    """This learner's term of `masked_mean`. Multiplying by the mask would let a masked NaN through."""
    return torch.where(valid, values, 0).sum((-2, -1)) / summed(valid.sum())[0].clamp(min=1)


def standardized(values: Tensor, valid: Tensor) -> Tensor:
    """The values, shifted and scaled to mean 0 and deviation 1 over the valid rows. A lone row gives 0."""
    centred = values - masked_mean(values, valid)
    return centred / (masked_mean(centred.square(), valid).sqrt() + 1e-8)
