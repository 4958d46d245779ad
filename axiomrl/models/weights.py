"""Moves a model's parameters and buffers: from a checkpoint, and as the float32 vector that is shared."""

from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property

import torch
from torch import Tensor, nn


def completed(model: nn.Module, stored: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Stored weights, with the model's own value for each buffer that they lack, as older runs' may."""
    buffers = dict(model.named_buffers(remove_duplicate=False))
    return {name: tensor for name, tensor in model.state_dict().items() if name in buffers} | dict(stored)


def load_weights(model: nn.Module, stored: Mapping[str, Tensor]) -> None:
    """Copies stored weights into a model. Raises RuntimeError if they do not fit."""
    model.load_state_dict(completed(model, stored))


class FlatWeights:
    """Copies between a model and a vector of `size` numbers, in a few operations however large it is."""

    def __init__(self, model: nn.Module) -> None:
        state: dict[str, Tensor] = model.state_dict()
        self._tensors = list(state.values())
        self.shapes = {name: tuple(tensor.shape) for name, tensor in state.items()}
        self.size = sum(tensor.numel() for tensor in self._tensors)

    def get(self) -> Tensor:
        for tensors, pieces in self._by_dtype:
            torch._foreach_copy_(pieces, tensors)
        return self._vector.clone()

    def set(self, vector: Tensor) -> None:
        """Copies a vector, from any device, into the model."""
        self._vector.copy_(vector, non_blocking=True)
        for tensors, pieces in self._by_dtype:
            torch._foreach_copy_(tensors, pieces)

    @cached_property
    def _vector(self) -> Tensor:
        return torch.empty(self.size, device=self._tensors[0].device)

    @cached_property
    def _by_dtype(self) -> list[tuple[list[Tensor], list[Tensor]]]:
        """The tensors of each dtype, with their pieces of the vector.

        On torch 2.6, one copy to GPU tensors of several dtypes writes wrong values (pytorch issue 173531).
        """
        groups: dict[torch.dtype, tuple[list[Tensor], list[Tensor]]] = defaultdict(lambda: ([], []))
        pieces = self._vector.split([tensor.numel() for tensor in self._tensors])
        for tensor, piece in zip(self._tensors, pieces, strict=True):
            tensors, views = groups[tensor.dtype]
            tensors.append(tensor)
            views.append(piece.view(tensor.shape))
        return list(groups.values())
