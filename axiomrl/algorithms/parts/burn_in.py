"""Recurrent replay (Kapturowski et al. 2019): transitions from sequences that start at a stored state.

Older weights made that state. So a sequence's first steps only bring it up to date, and are not learned from.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from axiomrl.config.settings import Config
from axiomrl.device.staging import Tensors
from axiomrl.models.sequences import PickedRows
from axiomrl.replay.store import Minibatch, n_step_return

LARGEST_ERRORS_SHARE = 0.9  # of a sequence's priority; the rest is its mean error


class Transitions(NamedTuple):
    """A minibatch of N transitions, and which of B sequences each comes from."""

    minibatch: Minibatch
    belongs: Tensor  # flags [B, N]

    def errors_by_sequence(self, errors: Tensor) -> Tensor:
        """The errors [B] that set the sequences' priorities, from those of the transitions [N].

        A sequence with no transition here gets the usual error, since its steps may have yet to arrive.
        """
        own = errors.abs() * self.belongs
        counts = self.belongs.sum(1)
        mixed = torch.lerp(own.sum(1) / counts.clamp(min=1), own.amax(1), LARGEST_ERRORS_SHARE)
        return mixed.where(counts > 0, errors.abs().mean())


def sequence_steps(settings: Config) -> int:
    """A sequence starts once in each rollout. It is long enough for every step to be learned from in one."""
    return settings.burn_in + settings.rollout + settings.n_step - 1


def sequence_count(settings: Config) -> int:
    """The sequences that it takes to fill a minibatch."""
    return -(-(settings.batch_size or 1) // settings.rollout)


def transitions_in(sequences: Tensors, row_fields: list[str], settings: Config) -> Transitions:
    """Picks `batch_size` transitions, evenly, among the steps of sequences [T, B, ...] after their burn-in.

    Every one is a step that was taken, so a loss needs no mask. Steps repeat where episodes ended early.
    """
    valid = sequences["valid"]
    width, device = valid.shape[1], valid.device
    times = torch.arange(settings.burn_in + settings.rollout, device=device)
    # The state at an episode's start is zero whatever the weights, and so needs no burn-in.
    is_exact = (sequences["state"][0] == 0).all(1)
    is_learned = valid[: len(times)].t() & ((times >= settings.burn_in) | is_exact[:, None])
    ranks = is_learned.flatten().cumsum(0)
    count = settings.batch_size or 1
    wanted = (2 * torch.arange(count, device=device) + 1) * ranks[-1] // (2 * count) + ranks[-1].clamp(max=1)
    picked = torch.searchsorted(ranks, wanted)
    column = picked // len(times)
    places = picked % len(times) * width + column

    ahead = places + width * torch.arange(settings.n_step, device=device)[:, None]
    is_taken = valid.flatten()[ahead]
    reward, discount = n_step_return(sequences["reward"].flatten()[ahead], is_taken, settings.gamma)
    next_places = places + width * is_taken.sum(0)
    weight = sequences["weight"][0, column]
    flat = {name: sequences[name].flatten(0, 1) for name in row_fields}
    minibatch = Minibatch(
        rows=PickedRows(flat, sequences, places),
        action=sequences["action"].flatten(0, 1)[places],
        reward=reward,
        discount=discount.masked_fill(sequences["terminated"].flatten()[next_places], 0),
        next_rows=PickedRows(flat, sequences, next_places),
        weight=weight / weight.max() * (ranks[-1] > 0),
    )
    return Transitions(minibatch, torch.arange(width, device=device)[:, None] == column)
