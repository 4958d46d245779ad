"""Small building blocks."""

import math
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

Layer = TypeVar("Layer", nn.Linear, nn.Conv2d)


def initialized(layer: Layer, gain: float = math.sqrt(2)) -> Layer:
    """With orthogonal weights and no bias to begin with, as is usual for PPO."""
    nn.init.orthogonal_(layer.weight, gain)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer


class Tanh(nn.Module):
    """tanh by way of sigmoid on a CPU, where torch.tanh can cost more than the layer before it."""

    def forward(self, values: Tensor) -> Tensor:
        if not values.is_cpu:
            return values.tanh()
        return _SigmoidTanh.apply(values) if values.requires_grad else _sigmoid_tanh(values)


def _sigmoid_tanh(values: Tensor) -> Tensor:
    half = (values + values).sigmoid_()
    return half.add_(half).sub_(1)


class _SigmoidTanh(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        result = _sigmoid_tanh(values)
        ctx.save_for_backward(result)
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return torch.ops.aten.tanh_backward(gradient, *ctx.saved_tensors)


ACTIVATIONS: dict[str, type[nn.Module]] = {"tanh": Tanh, "relu": nn.ReLU, "elu": nn.ELU}
