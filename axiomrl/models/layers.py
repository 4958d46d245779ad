"""Small building blocks."""

import math
from typing import TypeVar

import torch
from torch import Tensor, nn

Layer = TypeVar("Layer", bound=nn.Linear | nn.Conv2d)


def initialized(layer: Layer, gain: float = math.sqrt(2)) -> Layer:
    """Gives the layer orthogonal weights and a bias of 0, as is usual for PPO."""
    nn.init.orthogonal_(layer.weight, gain)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer


def project(features: Tensor, layers: list[nn.Linear]) -> tuple[Tensor, ...]:
    """Each layer's outputs [size, N] for features [N, F], from one product.

    With the rows last, operations over a few outputs are vectorised.
    """
    weight = joined([layer.weight for layer in layers], 0)
    bias = joined([layer.bias for layer in layers], 0)
    outputs = torch.addmm(bias.unsqueeze(1), weight, features.t())
    return outputs.split([layer.out_features for layer in layers]) if len(layers) > 1 else (outputs,)


def joined(tensors: list[Tensor], axis: int = -1) -> Tensor:
    """As `torch.cat`, but one tensor is not copied."""
    return tensors[0] if len(tensors) == 1 else torch.cat(tensors, axis)


def last_layer_of(network: nn.Module) -> list[Tensor]:
    """The bias and the weight of a linear layer, or of the one that ends a Sequential. Otherwise nothing."""
    while isinstance(network, nn.Sequential):
        network = network[-1]
    if isinstance(network, nn.Linear) and network.bias is not None:
        return [network.bias, network.weight]
    return []
