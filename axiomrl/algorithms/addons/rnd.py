"""Random network distillation (Burda et al. 2019): a reward for observations that are hard to predict."""

import torch
from torch import Tensor, nn

from axiomrl.algorithms.parts.base import Algorithm
from axiomrl.device.collectives import masked_mean, share_of_mean, summed
from axiomrl.models.encoders import UserEncoder, make_encoder
from axiomrl.models.inputs import prepared
from axiomrl.models.layers import initialized
from axiomrl.models.policy import Policy, Tensors
from axiomrl.models.prototypes import redraw

OUTPUTS = 64
WIDTH = 128
STEPS = 4  # gradient steps for each batch


class Curiosity:
    """A `predictor` learns the outputs of a fixed random `target`. Both are kept by the algorithm."""

    def __init__(self, algorithm: Algorithm) -> None:
        self._algorithm = algorithm
        policy = algorithm.policy
        self.target = algorithm.own(_network(policy, (WIDTH,)).requires_grad_(False))
        self.predictor = algorithm.own(_network(policy, (WIDTH, WIDTH)))
        self._optimizer = algorithm.optimizer_of(self.predictor)

    def rewarded(self, batch: Tensors) -> Tensors:
        """Pays each step by the error on the observation that it led to, and then learns those observations.

        The errors are divided by their mean, so the reward keeps its size as the predictor gets better.
        """
        valid = batch["valid"]
        pieces = [slice(step, None, STEPS) for step in range(min(STEPS, len(valid)))]
        targets = [(rows, self._outputs(self.target, batch, rows)) for rows in pieces]

        def errors_of(rows: slice, target: Tensor) -> Tensor:
            return (self._outputs(self.predictor, batch, rows) - target).square().mean(2)

        arrived = valid.roll(1, 0)
        errors = torch.zeros_like(batch["reward"])
        with torch.no_grad():
            for rows, target in targets:
                errors[rows] = errors_of(rows, target)
        for rows, target in targets:
            loss = share_of_mean(errors_of(rows, target), arrived[rows])
            self._algorithm.descend(self._optimizer, loss, curiosity_loss=summed(loss)[0])
        bonus = (errors / masked_mean(errors, arrived).clamp(min=1e-12)).roll(-1, 0)
        return batch | {"reward": batch["reward"] + self._algorithm.settings.curiosity_weight * bonus * valid}

    def _outputs(self, network: nn.Module, batch: Tensors, rows: slice) -> Tensor:
        policy = self._algorithm.policy
        flat = {name: batch[name][rows].flatten(0, 1) for name in policy.layout.fields}
        parts = prepared(policy.observed_inputs, flat)
        return network(parts).unflatten(0, batch["valid"][rows].shape)


def _network(policy: Policy, hidden: tuple[int, ...]) -> nn.Module:
    changes = {"hidden": hidden, "activation": "relu", "layer_norm": False}
    encoder, size = make_encoder(policy.observed_inputs, policy.settings.model_copy(update=changes))
    if isinstance(encoder, UserEncoder):  # Otherwise the predictor would start as a copy of its target.
        redraw(encoder)
    return nn.Sequential(encoder, initialized(nn.Linear(size, OUTPUTS)))
