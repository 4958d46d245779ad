"""What an on-policy algorithm trains beside its policy, such as curiosity or the weights of an extra loss."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from axiomrl.algorithms.parts.optimizer import Optimizer
from axiomrl.models.policy import Tensors

# A batch's field of advantages that are added to the reward's, each in deviations of its own returns.
SIDE_ADVANTAGE = "side_advantage"


class Addon:
    """Its `network` and its `optimizers` are kept in checkpoints, and its learning rate is the run's."""

    network: nn.Module
    optimizers: Sequence[Optimizer] = ()

    def before_update(self, batch: Tensors, progress: float) -> Tensors:
        """Does what a CUDA graph cannot hold. Returns the batch with any further fields."""
        return batch

    def prepared(self, batch: Tensors) -> Tensors:
        """Learns from a whole batch before the policy does, and returns it with any changes."""
        return batch

    def state_dict(self) -> dict[str, Any]:
        optimizers = [optimizer.state_dict() for optimizer in self.optimizers]
        return {"weights": self.network.state_dict(), "optimizers": optimizers}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Weights of other shapes are ignored, since a resume may name another extra loss."""
        if _shapes(state["weights"]) == _shapes(self.network.state_dict()):
            self.network.load_state_dict(state["weights"])
            for optimizer, saved in zip(self.optimizers, state["optimizers"], strict=True):
                optimizer.load_state_dict(saved)


def with_side_advantages(batch: Tensors, advantages: Tensor) -> Tensors:
    return batch | {SIDE_ADVANTAGE: batch.get(SIDE_ADVANTAGE, 0) + advantages}


def _shapes(weights: Mapping[str, Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in weights.items()}
