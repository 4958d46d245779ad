"""Ways to split a batch [T + 1, B, ...] into random minibatches."""

from collections.abc import Iterator

import torch
from torch import Tensor

from axiomrl.models.policy import Tensors


def whole_trajectories(batch: Tensors, count: int, shuffler: torch.Generator) -> Iterator[Tensors]:
    """Minibatches [T + 1, B / count, ...]."""
    if count == 1:
        yield batch
        return
    for columns in _shuffled(batch["valid"].shape[1], count, shuffler, batch["valid"].device):
        yield {name: values.index_select(1, columns) for name, values in batch.items()}


def single_rows(batch: Tensors, count: int, shuffler: torch.Generator) -> Iterator[Tensors]:
    """Minibatches [1, T * B / count, ...]: in no order, and without the last row."""
    flat = {name: values[:-1].flatten(0, 1) for name, values in batch.items()}
    for rows in _shuffled(len(flat["valid"]), count, shuffler, batch["valid"].device):
        yield {name: values.index_select(0, rows).unsqueeze(0) for name, values in flat.items()}


def _shuffled(size: int, count: int, shuffler: torch.Generator, device: torch.device) -> tuple[Tensor, ...]:
    return torch.randperm(size, generator=shuffler, device=shuffler.device).to(device).tensor_split(count)
