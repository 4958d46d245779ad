"""Steps a network through trajectories that another policy played, and keeps its carry between batches."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from axiomrl.envs.spaces.layout import Fields
from axiomrl.models.carry import Memory
from axiomrl.models.policy import Tensors
from axiomrl.shared.slots import acted_rows


class ColumnMemory:
    """Holds a carry with those `fields` for each column that it has met, on the device of `like`."""

    def __init__(self, fields: Fields, like: Tensor) -> None:
        self.fields = fields
        self._memory = Memory(fields, 0, like)
        self._seats: dict[int, int] = {}  # each column's place in that memory

    def follow(
        self, act: Callable[[Tensors], tuple[Any, ...]], rows: Tensors, batch: Tensors
    ) -> tuple[Tensor, Tensors]:
        """Calls `act` on each of the `rows` [T + 1, B, ...] that the batch acted on, in order.

        Returns the second of its results, as [T, B, ...], and the carry [B, ...] before the first row.
        A column may come again later in the same batch.
        """
        rows = rows | {name: batch[name] for name in ("final", "episode_start")}
        acted = acted_rows(batch)
        seats = [self._seats.setdefault(column, len(self._seats)) for column in batch["column"][0].tolist()]
        self._memory.grow(len(self._seats))
        waiting = list(range(len(seats)))
        done, results, carries = [], [], []
        while waiting:
            earliest = list({seats[place]: place for place in reversed(waiting)}.values())
            waiting = sorted(set(waiting) - set(earliest))
            own_seats = torch.tensor([seats[place] for place in earliest]).to(acted.device)
            own = {name: values[:, earliest] for name, values in rows.items()}
            done += earliest
            carries.append(self._memory.carry(own_seats))
            steps = [
                self._memory.step(act, {name: values[time] for name, values in own.items()}, row_seats)[1]
                for time, row_seats in enumerate(own_seats.where(acted[:, earliest], -1))
            ]
            results.append(torch.stack(steps))
        order = sorted(range(len(done)), key=done.__getitem__)
        first = {name: torch.cat([carry[name] for carry in carries])[order] for name in self.fields}
        return torch.cat(results, 1)[:, order], first
