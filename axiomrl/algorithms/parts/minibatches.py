"""Three ways to split a batch of trajectories [T + 1, B, ...] into minibatches."""

from collections.abc import Iterator

from torch import Tensor

from axiomrl.device.staging import Tensors


def side_by_side(batch: Tensors, count: int) -> Iterator[Tensors]:
    """Minibatches [T + 1, B / count, ...] of neighbouring columns. They are views, not copies."""
    for pieces in zip(*(values.tensor_split(count, 1) for values in batch.values()), strict=True):
        yield dict(zip(batch, pieces, strict=True))


def whole_trajectories(batch: Tensors, count: int, order: Tensor) -> Iterator[Tensors]:
    """Minibatches [T + 1, B / count, ...] of whole columns. `order` is a permutation of the B columns."""
    for columns in order.tensor_split(count):
        yield {name: values.index_select(1, columns) for name, values in batch.items()}


def single_rows(batch: Tensors, count: int, order: Tensor) -> Iterator[Tensors]:
    """Minibatches [1, T * B / count, ...] of single steps. `order` is a permutation of the T * B steps."""
    flat = {name: values[:-1].flatten(0, 1) for name, values in batch.items() if len(values) > 1}
    for rows in order.tensor_split(count):
        yield {name: values.index_select(0, rows).unsqueeze(0) for name, values in flat.items()}
