"""A model's parameters and buffers as one float32 vector, the form in which weights are shared."""

import torch
from torch import Tensor, nn


class FlatWeights:
    def __init__(self, model: nn.Module) -> None:
        state: dict[str, Tensor] = model.state_dict()
        self._tensors = list(state.values())
        self.shapes = {name: tuple(tensor.shape) for name, tensor in state.items()}
        self._sizes = [tensor.numel() for tensor in self._tensors]
        self.size = sum(self._sizes)

    def get(self) -> Tensor:
        return torch.cat([tensor.reshape(-1).float() for tensor in self._tensors])

    def set(self, vector: Tensor) -> None:
        for tensor, values in zip(self._tensors, vector.split(self._sizes), strict=True):
            tensor.copy_(values.view(tensor.shape))
