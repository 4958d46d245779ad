"""Small building blocks."""

import math
from itertools import pairwise
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

Layer = TypeVar("Layer", nn.Linear, nn.Conv2d)
ACTIVATIONS: dict[str, type[nn.Module]] = {"tanh": nn.Tanh, "relu": nn.ReLU, "elu": nn.ELU}
_MINUS_ONE = torch.tensor(-1.0)


def initialized(layer: Layer, gain: float = math.sqrt(2)) -> Layer:
    """With orthogonal weights and no bias to begin with, as is usual for PPO."""
    nn.init.orthogonal_(layer.weight, gain)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer


class MLP(nn.Sequential):
    def __init__(self, inputs: int, hidden: tuple[int, ...], activation: str) -> None:
        super().__init__()
        self._dense = [initialized(nn.Linear(*sizes)) for sizes in pairwise((inputs, *hidden))]
        for layer in self._dense:
            self.extend([layer, ACTIVATIONS[activation]()])
        self.fuses_tanh = activation == "tanh"

    def forward(self, values: Tensor) -> Tensor:
        if not (self.fuses_tanh and values.is_cpu):
            return super().forward(values)
        for layer in self._dense:
            values = _TanhLayer.apply(values, layer.weight, layer.bias)
        return values


class _TanhLayer(torch.autograd.Function):
    """tanh(z) as 2 sigmoid(2z) - 1, in place. On a CPU, torch.tanh costs twice the layer before it."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        outputs = torch.addmm(bias, inputs, weight.t(), beta=2, alpha=2).sigmoid_()
        torch.add(_MINUS_ONE, outputs, alpha=2, out=outputs)
        ctx.save_for_backward(inputs, weight, outputs)
        return outputs

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:
        inputs, weight, outputs = ctx.saved_tensors
        gradient = torch.ops.aten.tanh_backward(gradient, outputs)
        # A product with few columns is several times slower than its transpose.
        of_weight = (inputs.t() @ gradient).t() if len(weight) > weight.shape[1] else gradient.t() @ inputs
        return gradient @ weight if ctx.needs_input_grad[0] else None, of_weight, gradient.sum(0)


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
