"""A second critic, for a signal that is not the env's reward."""

import torch
from torch import Tensor, nn

from axiomrl.algorithms.addons.addon import trainable_encoder
from axiomrl.algorithms.parts.base import Algorithm
from axiomrl.algorithms.parts.optimizer import Optimizer
from axiomrl.algorithms.parts.returns import gae
from axiomrl.device.collectives import share_of_mean, summed
from axiomrl.models.layers import initialized, last_layer_of
from axiomrl.models.policy import Tensors
from axiomrl.models.value_scales import ReturnNormalizer

PIECES, EPOCHS = 4, 2  # of the gradient steps for each batch


def strided_rows(batch: Tensors, count: int = PIECES) -> list[slice]:
    """Splits a batch's rows into pieces that each have all of its columns, and take no shuffle."""
    return [slice(first, None, count) for first in range(min(count, len(batch["valid"])))]


class SideCritic(nn.Module):
    """It sees what the policy's critic does, but has no recurrent core. It logs its loss under `name`."""

    def __init__(self, algorithm: Algorithm, name: str) -> None:
        super().__init__()
        self._algorithm, self._name = algorithm, name
        self.encoder, size = trainable_encoder(algorithm.policy.all_inputs, algorithm.settings.of_critic())
        self.head = initialized(nn.Linear(size, 1), gain=1)
        self.returns = ReturnNormalizer()
        self.optimizer = Optimizer(self.to(algorithm.device), algorithm.settings)

    def forward(self, batch: Tensors, rows: slice) -> Tensor:
        """The values [rows, B], in the units of `returns`."""
        policy = self._algorithm.policy
        parts = policy.prepare({name: batch[name][rows].flatten(0, 1) for name in policy.layout.fields})
        return self.head(self.encoder(parts)).view_as(batch["valid"][rows])

    def advantages(self, batch: Tensors, signal: Tensor) -> Tensor:
        """Learns a signal's returns. Gives its advantages [T + 1, B] by GAE, in deviations of those."""
        settings, valid = self._algorithm.settings, batch["valid"]
        with torch.no_grad():
            values = torch.empty_like(signal)
            for rows in strided_rows(batch):
                values[rows] = self(batch, rows)
            values = self.returns.bootstrapped(values).masked_fill_(batch["terminated"], 0)
            returns, advantages = gae(signal, values, valid, settings.gamma, settings.gae_lambda)
            self.returns.observe(signal, valid)
            self.returns.rescale(returns, values, valid).apply_to(last_layer_of(self.head))
        targets = self.returns(returns)
        for rows in strided_rows(batch) * EPOCHS:
            loss = share_of_mean(0.5 * (self(batch, rows) - targets[rows]).square(), valid[rows])
            self._algorithm.descend(self.optimizer, loss, **{self._name: summed(loss)[0]})
        return advantages / self.returns.std
