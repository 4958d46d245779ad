"""FlashSAC's network (Kim et al. 2026), in which norms bound every weight and every feature."""

import torch
from torch import Tensor, nn

from axiomrl.models.constants import NORM_EPSILON
from axiomrl.models.layers import initialized

NORM_RATE = 0.05  # of the running statistics, which acting uses


class BatchNorm(nn.Module):
    """Batch norm whose mode is an argument, since one network both acts and learns."""

    mean: Tensor
    variance: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(size))
        self.bias = nn.Parameter(torch.zeros(size))
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("variance", torch.ones(size))

    def forward(self, values: Tensor, learning: bool) -> Tensor:
        """While it is `learning`, it uses the batch's statistics, and moves the running ones towards them."""
        if learning:
            return nn.functional.batch_norm(
                values, self.mean, self.variance, self.weight, self.bias, True, NORM_RATE, NORM_EPSILON
            )
        scale = self.weight * (self.variance + NORM_EPSILON).rsqrt()
        return torch.addcmul(self.bias - self.mean * scale, values, scale)


class InvertedResidual(nn.Module):
    """Widens its input, narrows it again, and adds the result to that input."""

    def __init__(self, width: int, expansion: int) -> None:
        super().__init__()
        self.widen = initialized(nn.Linear(width, expansion * width, bias=False))
        self.wide_norm = BatchNorm(expansion * width)
        self.narrow = initialized(nn.Linear(expansion * width, width, bias=False))
        self.narrow_norm = BatchNorm(width)

    def forward(self, values: Tensor, learning: bool) -> Tensor:
        wide = self.wide_norm(self.widen(values), learning).relu_()
        return values + self.narrow_norm(self.narrow(wide), learning).relu_()


class ResidualNetwork(nn.Module):
    """A batch norm and a linear layer, a block for each of the equal `widths`, and an RMS norm."""

    def __init__(self, inputs: int, widths: tuple[int, ...], expansion: int) -> None:
        super().__init__()
        self.size = widths[0]
        self.input_norm = BatchNorm(inputs)
        self.embed = initialized(nn.Linear(inputs, self.size, bias=False))
        self.blocks = nn.ModuleList(InvertedResidual(width, expansion) for width in widths)
        self.gain = nn.Parameter(torch.ones(self.size))

    def forward(self, values: Tensor, learning: bool = False) -> Tensor:
        values = self.embed(self.input_norm(values, learning))
        for block in self.blocks:
            values = block(values, learning)
        return values * (values.square().mean(1, keepdim=True) + NORM_EPSILON).rsqrt() * self.gain


@torch.no_grad()
def normalize_weights(*networks: nn.Module) -> None:
    """Gives each unit's weights the length 1, and each norm's parameters a mean square of 1 for each unit."""
    for layer in (layer for network in networks for layer in network.modules()):
        if isinstance(layer, nn.Linear):
            layer.weight.div_(torch.linalg.vector_norm(layer.weight, dim=1, keepdim=True).clamp(min=1e-12))
        elif isinstance(layer, BatchNorm):
            size = (layer.weight.square() + layer.bias.square()).mean().sqrt()
            layer.weight.div_(size)
            layer.bias.div_(size)
        elif isinstance(layer, ResidualNetwork):
            layer.gain.div_(layer.gain.square().mean().sqrt())
