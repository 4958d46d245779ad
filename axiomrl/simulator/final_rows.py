"""Gives the final observations of a simulator that resets in the same step rows of their own.

A simulator cannot pause one env, so it is stepped without such rows. They are put in afterwards, which gives
the trajectories that workers write: every algorithm, and replay, takes them as it takes those.
"""

import torch
from torch import Tensor

from axiomrl.device.staging import Tensors

GROWTH = 4  # from one size of padding to the next
FIRST_PATIENCE = 16  # batches; a capture costs about as much as ten updates


class SpareRows:
    """Chooses how many rows a GPU's batches are padded by. Each change costs a new capture, so it makes few.

    The number grows as soon as a batch needs more. It shrinks once less was enough for many batches in a
    row, and the wait doubles each time. So n batches have of the order of log n changes.
    """

    def __init__(self, most: int) -> None:
        self._most = most
        self._rows = 0
        self._patience = FIRST_PATIENCE
        self._smaller_needs: list[int] = []  # of the batches since the last one that needed all the rows

    def for_batch(self, needed: int) -> int:
        """The rows to add to the next batch, whose column with most endings needs that many."""
        rounded = 1
        while rounded < needed:
            rounded *= GROWTH
        rounded = min(rounded, self._most)
        if rounded >= self._rows:
            self._rows = rounded
            self._smaller_needs.clear()
            return self._rows
        self._smaller_needs.append(rounded)
        if len(self._smaller_needs) == self._patience:
            self._rows = max(self._smaller_needs)
            self._smaller_needs.clear()
            self._patience *= 2
        return self._rows


def with_final_rows(
    fields: Tensors, ended: Tensor, final_row: Tensor, spare: int, pad_at_end: bool
) -> Tensors:
    """Trajectories [T + 1 + spare, B, ...] with their `final` and `terminated` flags.

    `fields` has the T + 1 rows of a rollout, and an observation's fields may have more after those. Where
    `ended` [T, B] flags a step, the row that `final_row` [T, B] names follows it as a final one; if that is
    negative, the step's own row becomes the final one. `fields["terminated"]` flags the row after a step
    that terminated. No column may need over `spare` more rows; one that needs fewer is padded with idle rows.
    """
    steps, width = ended.shape
    times = torch.arange(steps + 1, device=ended.device)[:, None].expand(-1, width)
    added = torch.nn.functional.pad(ended & (final_row >= 0), (0, 0, 0, 1))
    places = times + added.cumsum(0) - added.long()
    # Replay goes on from a trajectory's last row, and recurrence from its first.
    places += 0 if pad_at_end else spare - added.sum(0)

    def spread(padding: int, of_steps: Tensor, of_added: Tensor | None = None) -> Tensor:
        result = of_steps.new_full((steps + 1 + spare, width), padding).scatter_(0, places, of_steps)
        if of_added is None:
            return result
        return result.scatter_(0, (places + added)[:-1], torch.where(added[:-1], of_added, of_steps[:-1]))

    is_final = torch.cat([ended & (final_row < 0), places[-1:] < steps + spare])
    padding, columns = steps if pad_at_end else 0, torch.arange(width, device=ended.device)
    own_rows = spread(padding, times, times[:-1]) * width + columns
    observed_rows = spread(padding, times, final_row) * width + columns
    batch = {
        name: _taken(values, observed_rows if len(values) > steps + 1 else own_rows)
        for name, values in fields.items()
        if name != "terminated"
    }
    final = spread(True, is_final)
    terminated = spread(False, torch.zeros_like(is_final), fields["terminated"][1:])
    return batch | {
        "final": final,
        "terminated": terminated,
        "reward": batch["reward"].masked_fill_(final, 0),
    }


def _taken(values: Tensor, cells: Tensor) -> Tensor:
    return values.flatten(0, 1).index_select(0, cells.flatten()).unflatten(0, cells.shape)
