"""Statistics that show how an on-policy update went, beside its losses."""

import torch
from torch import Tensor

from axiomrl.device.masked import masked_mean
from axiomrl.device.staging import Tensors


def diagnose(seen: list[Tensor], first_epoch: int, clip: float) -> Tensors:
    """`seen` has each minibatch's log-ratios, values, returns and valid flags, as [4, T, B].

    The critic is judged on the `first_epoch` minibatches alone, whose rows it had yet to learn from.
    """
    log_ratio, _, _, valid = torch.cat([each.flatten(1) for each in seen], 1)[:, None]
    clipped = masked_mean((log_ratio.expm1().abs() > clip).float(), valid > 0)
    _, value, target, valid = torch.cat([each.flatten(1) for each in seen[:first_epoch]], 1)[:, None]
    both = torch.stack([target - value, target])
    unexplained, total = masked_mean((both - masked_mean(both, valid > 0)[:, None, None]).square(), valid > 0)
    return {
        "clip_fraction": clipped,
        "explained_variance": torch.where(total > 0, 1 - unexplained / total, 0),
    }
