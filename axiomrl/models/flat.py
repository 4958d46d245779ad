"""A model's parameters and buffers as one float32 vector, the form in which weights are shared."""

from functools import cached_property

import torch
from torch import Tensor, nn


class FlatWeights:
    """Copies between a model and a vector of `size` numbers, in a few operations however large it is."""

    def __init__(self, model: nn.Module) -> None:
        state: dict[str, Tensor] = model.state_dict()
        self._tensors = list(state.values())
        self.shapes = {name: tuple(tensor.shape) for name, tensor in state.items()}
        self.size = sum(tensor.numel() for tensor in self._tensors)

    def get(self) -> Tensor:
        """A copy of the model's numbers."""
        torch._foreach_copy_(self._pieces, self._tensors)
        return self._vector.clone()

    def set(self, vector: Tensor) -> None:
        """Copies a vector, from any device, into the model."""
        self._vector.copy_(vector, non_blocking=True)
        torch._foreach_copy_(self._tensors, self._pieces)

    @cached_property
    def _vector(self) -> Tensor:
        return torch.empty(self.size, device=self._tensors[0].device)

    @cached_property
    def _pieces(self) -> list[Tensor]:
        pieces = self._vector.split([tensor.numel() for tensor in self._tensors])
        return [piece.view(shape) for piece, shape in zip(pieces, self.shapes.values(), strict=True)]
