"""The hooks through which a feature joins an update: `Addon` on-policy, and `ReplayAddon` from replay."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from axiomrl.algorithms.parts.optimizer import Optimizer
from axiomrl.config.settings import ModelSettings
from axiomrl.models.encoders import batch_norms_to_follow, make_encoder, turn_dropout_off
from axiomrl.models.inputs import Input
from axiomrl.models.policy import ActorCriticPolicy, PolicyOutput, Tensors
from axiomrl.replay.store import Minibatch, Replay

# The field of a batch that holds further advantages, in standard deviations of their own returns.
SIDE_ADVANTAGE = "side_advantage"


class Addon:
    """A feature of on-policy algorithms, such as curiosity. Each hook does nothing by default.

    Checkpoints keep its `network` and its `optimizers`, which follow the run's learning rate.
    """

    network: nn.Module = nn.Module()
    optimizers: Sequence[Optimizer] = ()
    names: Sequence[str] = ()  # the metrics under which its `terms` are logged
    copies = 1  # how many times each column is in the batch that `prepared` returns
    prepares = True  # whether it uses `prepared` or `after_update`
    takes_features = False  # whether `terms` needs the actor's features
    shares_loss = False  # whether its `optimizers` step on the policy's loss, and not on their own
    user_code: Sequence[object] = ()  # the user's functions that it calls inside the update's graph

    def before_update(self, batch: Tensors, progress: float) -> Tensors:
        """Runs outside the update's CUDA graph. Returns the batch, with any new fields."""
        return batch

    def prepared(self, batch: Tensors) -> Tensors:
        """Learns from a whole batch before the policy does, and returns it with any changes."""
        return batch

    def terms(
        self, policy: ActorCriticPolicy, batch: Tensors, output: PolicyOutput, features: Tensor | None
    ) -> list[Tensor]:
        """Returns terms [T, B] to add to an actor-critic's loss on a minibatch."""
        return []

    def divergence(self, per_row: Tensor, batch: Tensors) -> Tensor:
        """Corrects a minibatch's KL divergences [T, B] for any rows that `prepared` has added."""
        return per_row

    def after_update(self, batch: Tensors) -> None:
        """Is called with the prepared batch once the policy has learned from it."""

    def state_dict(self) -> dict[str, Any]:
        optimizers = [optimizer.state_dict() for optimizer in self.optimizers]
        return {"weights": self.network.state_dict(), "optimizers": optimizers}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Weights of other shapes are ignored, since a resume may name another extra loss."""
        if _shapes(state["weights"]) == _shapes(self.network.state_dict()):
            self.network.load_state_dict(state["weights"])
            for optimizer, saved in zip(self.optimizers, state["optimizers"], strict=True):
                optimizer.load_state_dict(saved)


class ReplayAddon:
    """A feature of replay algorithms, such as hindsight. Each hook does nothing by default."""

    copies = 1  # how many times each step is in the batch that `to_store` returns
    draws_on_host = False  # whether `drawn` waits for the device, which a CUDA graph cannot do

    def to_store(self, batch: Tensors, progress: float) -> Tensors:
        """Returns the trajectories to add to the replay. It runs outside any CUDA graph."""
        return batch

    def observe(self, batch: Tensors) -> None:
        """Is called with the stored batch once the policy's normalisers have seen it."""

    def drawn(self, replay: Replay, places: Tensor, minibatch: Minibatch) -> Minibatch:
        """Returns the transitions to learn from, given those that were drawn at these places."""
        return minibatch

    def take_env_attributes(self, attributes: dict[str, tuple[int, Any]], version: int) -> None:
        """See `Algorithm.take_env_attributes`."""

    def state_dict(self) -> dict[str, Any]:
        """Its entries join those of the algorithm's own state."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Takes the algorithm's whole state, which lacks its entries if a resume has added the feature."""


def trainable_encoder(inputs: list[Input], settings: ModelSettings) -> tuple[nn.Module, int]:
    """Like `make_encoder`, with dropout off and batch norms on their running statistics."""
    encoder, size = make_encoder(inputs, settings)
    turn_dropout_off(encoder)
    batch_norms_to_follow(encoder)
    return encoder, size


def with_side_advantages(batch: Tensors, advantages: Tensor) -> Tensors:
    return batch | {SIDE_ADVANTAGE: batch.get(SIDE_ADVANTAGE, 0) + advantages}


def _shapes(weights: Mapping[str, Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in weights.items()}
