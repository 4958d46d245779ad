"""Small building blocks."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import TypeVar

import torch
from torch import Tensor, nn

from axiomrl.models.dense import dense

Layer = TypeVar("Layer", bound=nn.Linear | nn.Conv2d)
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "tanh": torch.tanh,
    "relu": torch.relu,
    "elu": nn.functional.elu,
}


def initialized(layer: Layer, gain: float = math.sqrt(2)) -> Layer:
    """With orthogonal weights and no bias to begin with, as is usual for PPO."""
    nn.init.orthogonal_(layer.weight, gain)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer


class Dense(nn.Linear):
    """With its activation."""

    def __init__(self, inputs: int, outputs: int, activation: str) -> None:
        super().__init__(inputs, outputs)
        self.activation, self.is_tuned = activation, True
        initialized(self)

    def forward(self, values: Tensor) -> Tensor:
        if self.is_tuned:
            return dense(values, self.weight, self.bias, self.activation)
        return ACTIVATIONS[self.activation](super().forward(values))


def use_plain_layers(model: nn.Module) -> None:
    """Only torch's usual operations, which autocast and the exporters know."""
    for module in model.modules():
        if isinstance(module, Dense):
            module.is_tuned = False


class MLP(nn.Sequential):
    def __init__(self, inputs: int, hidden: tuple[int, ...], activation: str) -> None:
        super().__init__()
        for depth, sizes in enumerate(pairwise((inputs, *hidden))):
            self.add_module(str(2 * depth), Dense(*sizes, activation))  # as checkpoints name them


def project(features: Tensor, layers: list[nn.Linear]) -> tuple[Tensor, ...]:
    """Each layer's outputs [size, N] for features [N, F], from one product.

    With the rows last, operations over a few outputs are vectorised.
    """
    weight = joined([layer.weight for layer in layers], 0)
    bias = joined([layer.bias for layer in layers], 0)
    outputs = torch.addmm(bias.unsqueeze(1), weight, features.t())
    return outputs.split([layer.out_features for layer in layers]) if len(layers) > 1 else (outputs,)


def joined(tensors: list[Tensor], axis: int = -1) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.cat(tensors, axis)
