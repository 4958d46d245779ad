"""Learns from the mirror images of trajectories: as further samples, or by a loss (Mittal et al. 2024)."""

import torch
from torch import Tensor, nn

from axiomrl.algorithms.addons.addon import Addon, ReplayAddon
from axiomrl.algorithms.addons.column_memory import ColumnMemory
from axiomrl.algorithms.addons.mirror import Mirror
from axiomrl.algorithms.parts.base import Algorithm
from axiomrl.models.carry import carried_by
from axiomrl.models.policy import ActorCriticPolicy, PolicyOutput, Tensors

IMAGE = "mirror image of "  # the prefix of a batch's fields that hold mirror images
IS_IMAGE = "is a mirror image"  # flags the rows that were added as samples


class Symmetry(Addon):
    """A mirrored sample keeps the original's reward, and the log-probability of the action that was taken."""

    def __init__(self, algorithm: Algorithm) -> None:
        self._algorithm = algorithm
        policy, settings = algorithm.policy, algorithm.settings
        self._mirror = Mirror(settings, policy.layout, algorithm.device)
        # A recurrent state has no mirror image, so the policy also follows each mirrored episode.
        self._memory = ColumnMemory(policy.carried, next(policy.parameters())) if policy.state_size else None
        self._has_loss = settings.symmetry_loss > 0
        self.names = ["symmetry_loss"] * self._has_loss
        self.copies = 1 + settings.symmetry_samples

    @torch.no_grad()
    def before_update(self, batch: Tensors, progress: float) -> Tensors:
        """Adds the mirror images as fields."""
        policy, shape = self._algorithm.policy, batch["valid"].shape
        device = self._algorithm.device
        rows = {name: batch[name].flatten(0, 1).to(device) for name in policy.layout.fields}
        # A row that was not acted on may hold no action of the space.
        is_acted = nn.functional.pad(~batch["final"][:-1], (0, 0, 0, 1))
        rows["action"] = batch["action"].where(is_acted[..., None], 0).flatten(0, 1).to(device)
        images = {name: values.unflatten(0, shape) for name, values in self._mirror(rows).items()}
        if self._memory:
            here = {name: values.to(device) for name, values in batch.items()}
            seen = {name: here[name] for name in policy.layout.fields} | images
            _, carry = self._memory.follow(self._watch, seen, here)
            images["state"] = carry["state"].masked_fill(here["episode_start"][0, :, None], 0)[None]
        return batch | {IMAGE + name: values.to(batch[name].device) for name, values in images.items()}

    def prepared(self, batch: Tensors) -> Tensors:
        """Puts the mirror images beside the originals, as further columns."""
        if self.copies == 1:
            return batch
        images = swapped(batch) | {IS_IMAGE: torch.ones_like(batch["valid"])}
        batch = batch | {IS_IMAGE: torch.zeros_like(batch["valid"])}
        if "column" in batch:  # by which a replay links trajectories
            images["column"] = 2 * batch["column"] + 1
            batch["column"] = 2 * batch["column"]
        return {
            name: values if name == "orders" else torch.cat([values, images[name]], 1)
            for name, values in batch.items()
            if self._has_loss or not name.startswith(IMAGE)
        }

    def terms(
        self, policy: ActorCriticPolicy, batch: Tensors, output: PolicyOutput, features: Tensor | None
    ) -> list[Tensor]:
        """A mirrored action should be as likely in the mirrored state as the original is in its own."""
        if not self._has_loss:
            return []
        gap = (policy(swapped(batch)).log_prob - output.log_prob.detach()).where(batch["valid"], 0).abs()
        near = gap.clamp(max=1)
        return [self._algorithm.settings.symmetry_loss * near * (gap - near / 2)]  # Huber's loss

    def divergence(self, per_row: Tensor, batch: Tensors) -> Tensor:
        """Leaves out the mirrored half, whose ratio measures the policy's asymmetry and not its change."""
        return 2 * per_row.masked_fill(batch[IS_IMAGE], 0) if IS_IMAGE in batch else per_row

    def after_update(self, batch: Tensors) -> None:
        if self.copies == 1:  # the normalisers must know the other side too
            self._algorithm.policy.observe(swapped(batch))

    def _watch(self, rows: Tensors) -> tuple[Tensor, Tensor, Tensors]:
        action, log_prob, state = self._algorithm.policy.act(rows, None, True)
        return action, log_prob, carried_by(state)


class MirroredReplay(ReplayAddon):
    """Stores each trajectory's mirror image beside it."""

    def __init__(self, algorithm: Algorithm) -> None:
        self._symmetry = Symmetry(algorithm)
        self.copies = self._symmetry.copies

    def to_store(self, batch: Tensors, progress: float) -> Tensors:
        return self._symmetry.prepared(self._symmetry.before_update(batch, progress))


def swapped(batch: Tensors) -> Tensors:
    """The batch with its fields and their mirror images in each other's places."""
    names = [name.removeprefix(IMAGE) for name in batch if name.startswith(IMAGE)]
    return (
        batch | {name: batch[IMAGE + name] for name in names} | {IMAGE + name: batch[name] for name in names}
    )
