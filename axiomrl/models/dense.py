"""Dense layers with their activations."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn

from axiomrl.models.constants import NORM_EPSILON
from axiomrl.models.layers import initialized

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {  # in place, which saves memory and time
    "tanh": torch.tanh_,
    "relu": torch.relu_,
    "elu": nn.functional.elu_,
}


class Dense(nn.Linear):
    def __init__(self, inputs: int, outputs: int, activation: str) -> None:
        super().__init__(inputs, outputs)
        self.activation = activation
        initialized(self)
        if activation == "relu":  # a constant observation is normalised to zeros, where ReLU has no gradient
            nn.init.constant_(self.bias, 0.01)

    def forward(self, values: Tensor) -> Tensor:
        return ACTIVATIONS[self.activation](super().forward(values))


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
