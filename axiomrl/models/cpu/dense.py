"""A dense layer with its activation, tuned for a CPU. With a leading axis, it is several side by side.

torch's float32 products and its tanh use MKL, which is slow on AMD's CPUs and leaves their AVX-512 unused.
oneDNN, which comes with torch, uses it. On Intel's, torch's own layers are faster, so they are used there.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from axiomrl import linux
from axiomrl.models.constants import NORM_EPSILON
from axiomrl.models.layers import initialized

# By the make, and not by a timing, so that a deterministic run always rounds alike.
MKL_IS_SLOW = torch.backends.mkl.is_available() and "AMD" in linux.processor_name()
ONEDNN_IS_FASTER = (
    MKL_IS_SLOW
    and torch.backends.cpu.get_cpu_capability() == "AVX512"
    and hasattr(torch.ops.mkldnn, "_linear_pointwise")  # which is private, so another torch may lack it
)
FEWEST_MULTIPLICATIONS = 1 << 23  # that pay for a call of oneDNN
_MINUS_ONE = torch.tensor(-1.0)
Activations = dict[str, Callable[[Tensor], Tensor]]
ACTIVATIONS: Activations = {"tanh": torch.tanh, "relu": torch.relu, "elu": nn.functional.elu}
_IN_PLACE: Activations = {"tanh": torch.tanh_, "relu": torch.relu_, "elu": nn.functional.elu_}
_SLOPED: dict[str, Callable[[Tensor, Tensor], Tensor]] = {  # a gradient, and the activation's outputs
    "relu": lambda gradient, outputs: torch.ops.aten.threshold_backward.default(gradient, outputs, 0),
    "tanh": torch.ops.aten.tanh_backward.default,
    "elu": lambda gradient, outputs: torch.ops.aten.elu_backward.default(gradient, 1, 1, 1, True, outputs),
}


class Dense(nn.Linear):
    def __init__(self, inputs: int, outputs: int, activation: str) -> None:
        super().__init__(inputs, outputs)
        self.activation = activation
        self.is_tuned = True
        initialized(self)
        if activation == "relu":  # a constant observation is normalised to zeros, where ReLU has no gradient
            nn.init.constant_(self.bias, 0.01)

    def forward(self, values: Tensor) -> Tensor:
        if self.is_tuned:
            return dense(values, self.weight, self.bias, self.activation)
        return ACTIVATIONS[self.activation](super().forward(values))


def use_plain_layers(model: nn.Module) -> None:
    """Has a model use only torch's usual operations, which autocast and the exporters know."""
    for module in model.modules():
        if isinstance(module, Dense):
            module.is_tuned = False


class NormedDense(nn.Linear):
    """A linear layer, a layer norm (Ba et al. 2016), and then the activation."""

    def __init__(self, inputs: int, outputs: int, activation: str) -> None:
        super().__init__(inputs, outputs)
        self.activation = activation
        self.norm = nn.LayerNorm(outputs, NORM_EPSILON)

    def forward(self, values: Tensor) -> Tensor:
        return ACTIVATIONS[self.activation](self.norm(super().forward(values)))


class MLP(nn.Sequential):
    """A layer with its activation for each of the `hidden` sizes."""

    def __init__(
        self, inputs: int, hidden: tuple[int, ...], activation: str, layer_norm: bool = False
    ) -> None:
        super().__init__()
        layer = NormedDense if layer_norm else Dense
        for depth, sizes in enumerate(pairwise((inputs, *hidden))):
            self.add_module(str(2 * depth), layer(*sizes, activation))  # as checkpoints name them


def dense(inputs: Tensor, weight: Tensor, bias: Tensor, activation: str) -> Tensor:
    """A layer for inputs [N, I], a weight [O, I] and a bias [O]; or K: [K, N, I], [K, O, I], [K, 1, O]."""
    if MKL_IS_SLOW and inputs.is_cpu and (activation == "tanh" or _is_large(inputs, weight)):
        return (_Layer.apply if torch.is_grad_enabled() else _tuned)(inputs, weight, bias, activation)
    if inputs.ndim == 2:
        return _IN_PLACE[activation](nn.functional.linear(inputs, weight, bias))
    return _IN_PLACE[activation](torch.baddbmm(bias, inputs, weight.mT))


class _Layer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor, activation: str) -> Tensor:
        outputs = _tuned(inputs, weight, bias, activation)
        ctx.save_for_backward(inputs, weight, outputs)
        ctx.activation = activation
        return outputs

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight, outputs = ctx.saved_tensors
        gradient = _SLOPED[ctx.activation](gradient, outputs)
        wants_inputs, wants_weight, wants_bias, _ = ctx.needs_input_grad
        return (
            product(gradient, weight.mT) if wants_inputs else None,
            weight_gradient(gradient, inputs, weight) if wants_weight else None,
            gradient.sum(-2, keepdim=gradient.ndim > 2) if wants_bias else None,
            None,
        )


def _tuned(inputs: Tensor, weight: Tensor, bias: Tensor, activation: str) -> Tensor:
    if not _is_large(inputs, weight):  # as 2 sigmoid(2z) - 1, since torch.tanh costs twice the product
        affine = torch.addmm if inputs.ndim == 2 else torch.baddbmm
        outputs = affine(bias + bias, inputs, weight.mT, alpha=2).sigmoid_()
        return torch.add(_MINUS_ONE, outputs, alpha=2, out=outputs)
    if activation == "elu":
        return nn.functional.elu_(_with_onednn(inputs, weight, bias, "none"))
    return _with_onednn(inputs, weight, bias, activation)


def weight_gradient(gradient: Tensor, inputs: Tensor, weight: Tensor) -> Tensor:
    """It has the weight's memory layout, unless the weight has few columns: that is several times slower."""
    rows, columns = weight.shape[-2:]
    if rows <= columns and weight.is_contiguous():
        return product(gradient.mT, inputs.mT)
    return product(inputs.mT, gradient.mT).mT


def product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """left @ right.mT + bias. oneDNN's has no gradient, which a second derivative would need."""
    if _is_large(left, right) and not torch.is_grad_enabled():
        return _with_onednn(left, right, bias, "none")
    return left @ right.mT if bias is None else torch.addmm(bias, left, right.mT)


def _is_large(inputs: Tensor, weight: Tensor) -> bool:
    rows, width = inputs.shape[-2:]
    is_possible = ONEDNN_IS_FASTER and inputs.is_cpu and inputs.dtype == torch.float32
    return is_possible and rows * width * weight.shape[-2] >= FEWEST_MULTIPLICATIONS


def _with_onednn(inputs: Tensor, weight: Tensor, bias: Tensor | None, activation: str) -> Tensor:
    if inputs.ndim == 2:
        return torch.ops.mkldnn._linear_pointwise.default(inputs, weight, bias, activation, [], "")
    biases = [None] * len(weight) if bias is None else bias.squeeze(1)
    return torch.stack([_with_onednn(*one, activation) for one in zip(inputs, weight, biases, strict=True)])
