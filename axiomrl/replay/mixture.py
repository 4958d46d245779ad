"""Minibatches that take a fixed share of their rows from a dataset, and the rest from a source's replay."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from axiomrl.replay.store import Replay


class Mixture:
    """Draws `counts[i]` of every minibatch's rows from `replays[i]`.

    A dataset has a replay of its own, to which nothing is added. So its rows are never overwritten.
    """

    def __init__(self, replays: list[Replay], counts: list[int]) -> None:
        self.replays = replays
        self._counts = counts

    def sample(
        self, uniform: Tensor, read: Callable[[Replay, Tensor], Any], axis: int
    ) -> tuple[list[Tensor], Any]:
        """Draws several minibatches, for random float64 numbers [2, N]. Returns places and rows.

        `read` gives a nest of tensors for places of one replay, with the rows along `axis`. The places come
        back as a tensor for each replay, and the rows as one nest with the minibatches end to end.
        """

        def interleaved(*shares: Tensor) -> Tensor:
            pairs = zip(shares, self._counts, strict=True)
            by_minibatch = [share.unflatten(axis, (-1, count)) for share, count in pairs]
            return torch.cat(by_minibatch, axis + 1).flatten(axis, axis + 1)

        places = list(map(Replay.draw, self.replays, self._shares(uniform)))
        drawn = list(map(read, self.replays, places))
        return places, tree_map(interleaved, *drawn) if len(drawn) > 1 else drawn[0]

    def update_priorities(self, places: list[Tensor], errors: Tensor) -> None:
        """Takes the places that `sample` returned, and the errors [N] of its rows."""
        for replay, own_places, own_errors in zip(self.replays, places, self._shares(errors), strict=True):
            replay.update_priorities(own_places, own_errors.to(replay.device))

    def _shares(self, values: Tensor) -> list[Tensor]:
        """Splits values [..., N] by the replay that each row comes from."""
        if len(self._counts) == 1:
            return [values]
        by_minibatch = values.unflatten(-1, (-1, sum(self._counts)))
        return [share.flatten(-2) for share in by_minibatch.split(self._counts, -1)]
