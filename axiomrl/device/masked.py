"""Statistics of the valid rows of a batch, which several learners may each hold a share of."""

import torch
from torch import Tensor

from axiomrl.device.collectives import summed


def masked_mean(values: Tensor, valid: Tensor) -> Tensor:
    """Of values [..., T, B] over the valid [T, B] of all learners; 0 if none is."""
    return summed(share_of_mean(values, valid))[0]


def share_of_mean(values: Tensor, valid: Tensor) -> Tensor:
    """This learner's term of that mean. A product would let a masked NaN through."""
    return torch.where(valid, values, 0).sum((-2, -1)) / summed(valid.sum())[0].clamp(min=1)


def standardized(values: Tensor, valid: Tensor) -> Tensor:
    """With mean 0 and deviation 1 over the valid rows. A lone row gives 0."""
    centred = values - masked_mean(values, valid)
    return centred / (masked_mean(centred.square(), valid).sqrt() + 1e-8)
