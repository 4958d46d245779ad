"""Muon (Jordan et al. 2024): momentum that is made orthogonal, so that every direction of a layer learns."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from axiomrl.models.encoders import UserEncoder
from axiomrl.models.policy import Trunk

MOMENTUM = 0.9
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
ITERATIONS = 5
STEP_SIZE = 0.6  # a weight's typical move, in learning rates; Adam's is about 0.2
WIDEST = 128  # for `auto`; on a CPU, a wider layer's step costs more than its gradient
LAYERS = (nn.Linear, nn.Conv2d, nn.RNNCellBase)


def muon_matrices(model: nn.Module, optimizer: str) -> set[Tensor]:
    """The weights that Muon trains under that `--optimizer`: those of the encoders and cores, or none."""
    modules = [module for trunk in model.modules() if isinstance(trunk, Trunk) for module in trunk.modules()]
    layers = [module for module in modules if isinstance(module, LAYERS)]
    matrices: set[Tensor] = {weight for layer in layers for weight in layer.parameters() if weight.ndim > 1}
    is_small = all(matrix.ndim == 2 and min(matrix.shape) <= WIDEST for matrix in matrices)
    is_ours = not any(isinstance(module, UserEncoder) for module in modules)
    return matrices if optimizer == "muon" or (optimizer == "auto" and is_small and is_ours) else set()


@torch.no_grad()
def muon_step(
    weights: Sequence[Tensor],
    gradients: Sequence[Tensor],
    momenta: Sequence[Tensor],
    scale: Tensor,
    lr: Tensor,
) -> None:
    """Makes a step with Nesterov momentum, on the gradients times `scale`. If that is 0, nothing changes."""
    moves = (scale > 0).float()
    by_shape = defaultdict(list)
    for weight, gradient, momentum in zip(weights, gradients, momenta, strict=True):
        clipped = (gradient * scale).nan_to_num_(0)
        ahead = clipped.lerp_(momentum.lerp_(clipped, (1 - MOMENTUM) * moves), MOMENTUM).flatten(1)
        by_shape[ahead.shape].append((weight, ahead))
    for shape, pairs in by_shape.items():  # together, since small products cost little more than their call
        directions = orthogonalized(torch.stack([ahead for _, ahead in pairs]))
        directions *= lr * moves * (STEP_SIZE * max(shape) ** 0.5)
        for (weight, _), direction in zip(pairs, directions, strict=True):
            weight.sub_(direction.reshape(weight.shape))


def orthogonalized(matrices: Tensor) -> Tensor:
    """Matrices [K, M, N] with the same singular vectors, and singular values near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalized(matrices.mT).mT
    linear, cubic, quintic = NEWTON_SCHULZ
    matrices = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-12)
    for _ in range(ITERATIONS):
        gram = matrices @ matrices.mT
        factor = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrices = torch.baddbmm(matrices, factor, matrices, beta=linear)
    return matrices
