"""What an on-policy algorithm trains beside its policy, such as curiosity or the weights of an extra loss."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from axiomrl.algorithms.parts.optimizer import Optimizer
from axiomrl.config.settings import ModelSettings
from axiomrl.models.encoders import batch_norms_to_follow, make_encoder, turn_dropout_off
from axiomrl.models.inputs import Input
from axiomrl.models.policy import ActorCriticPolicy, PolicyOutput, Tensors

# A batch's field of advantages that are added to the reward's, each in deviations of its own returns.
SIDE_ADVANTAGE = "side_advantage"


class Addon:
    """Its `network` and its `optimizers` are kept in checkpoints, and its learning rate is the run's."""

    network: nn.Module
    optimizers: Sequence[Optimizer] = ()
    names: Sequence[str] = ()  # that its `terms` are logged under
    copies = 1  # of each column that `prepared` leaves in a batch

    def before_update(self, batch: Tensors, progress: float) -> Tensors:
        """Does what a CUDA graph cannot hold. Returns the batch with any further fields."""
        return batch

    def prepared(self, batch: Tensors) -> Tensors:
        """Learns from a whole batch before the policy does, and returns it with any changes."""
        return batch

    def terms(
        self, policy: ActorCriticPolicy, batch: Tensors, output: PolicyOutput, features: Tensor | None
    ) -> list[Tensor]:
        """What it adds to an actor-critic's loss on a minibatch. Each term is [T, B]."""
        return []

    def after_update(self, batch: Tensors) -> None:
        """Is shown the prepared batch again, once the policy has learned from it."""

    def state_dict(self) -> dict[str, Any]:
        optimizers = [optimizer.state_dict() for optimizer in self.optimizers]
        return {"weights": self.network.state_dict(), "optimizers": optimizers}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Weights of other shapes are ignored, since a resume may name another extra loss."""
        if _shapes(state["weights"]) == _shapes(self.network.state_dict()):
            self.network.load_state_dict(state["weights"])
            for optimizer, saved in zip(self.optimizers, state["optimizers"], strict=True):
                optimizer.load_state_dict(saved)


def trainable_encoder(inputs: list[Input], settings: ModelSettings) -> tuple[nn.Module, int]:
    """As `make_encoder`, but a row's features depend neither on chance nor on the other rows."""
    encoder, size = make_encoder(inputs, settings)
    turn_dropout_off(encoder)
    batch_norms_to_follow(encoder)
    return encoder, size


def with_side_advantages(batch: Tensors, advantages: Tensor) -> Tensors:
    return batch | {SIDE_ADVANTAGE: batch.get(SIDE_ADVANTAGE, 0) + advantages}


def _shapes(weights: Mapping[str, Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in weights.items()}
