"""Turns rows as they were stored into the trajectories that every algorithm takes.

Workers and simulators store single frames, and store a same-step env's final observation in the row that
begins the next episode. Here each final observation gets a row of its own, and the frames are stacked.
"""

import torch
from torch import Tensor

from axiomrl.device.staging import Tensors
from axiomrl.envs.adapters.batch import FINAL, final_values
from axiomrl.envs.adapters.infos import INFO_FIELD
from axiomrl.models.carry import HISTORY, STAND_IN, recall_trajectories

GROWTH = 4  # from one size of padding to the next
FIRST_PATIENCE = 16  # batches; a capture costs about as much as ten updates


class SpareRows:
    """Chooses how many rows to add to a GPU's batches. Each change costs a new capture of the graph.

    The number grows as soon as a batch needs more. It shrinks once many consecutive batches needed
    fewer, and that wait doubles each time. So n batches cause about log n captures.
    """

    def __init__(self, most: int) -> None:
        self._most = most
        self._rows = 0
        self._patience = FIRST_PATIENCE
        self._smaller_needs: list[int] = []  # of the batches since the last one that needed all the rows

    def for_batch(self, needed: int) -> int:
        """Returns the rows to add to a batch. `needed` is the most episodes that any one column ended."""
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


def as_trajectories(stored: Tensors, carry_names: list[str], spare_rows: SpareRows) -> Tensors:
    """`stored` has rows [T + 1, B, ...], and the carry and `column` as one row."""
    rows = {name: values for name, values in stored.items() if name not in carry_names}
    of_infos = [name for name in rows if name.startswith(INFO_FIELD)]
    for name in of_infos:  # the envs wrote each with the next observation, and it belongs with the reward
        rows[name] = torch.nn.functional.pad(rows[name][1:], (0, 0, 0, 1))
    if final_values(rows):
        rows = with_final_rows(rows, spare_rows)
        rows |= {name: rows[name].masked_fill(rows["final"], 0) for name in of_infos}
    rows = recall_trajectories(rows, {name: stored[name][0] for name in carry_names})
    if STAND_IN in rows:
        rows[STAND_IN] = rows[STAND_IN] & rows["final"]
        times, columns = rows[STAND_IN].nonzero(as_tuple=True)
        for stack in (rows[name.removesuffix(HISTORY)] for name in carry_names if name.endswith(HISTORY)):
            stack[times, columns] = stack[times - 1, columns]
    return rows


def with_final_rows(stored: Tensors, spare_rows: SpareRows) -> Tensors:
    """Inserts a final row for each episode that ended without one.

    Columns with fewer endings than others end in padding.
    """
    lacks_final = stored["episode_start"] & ~stored["final"].roll(1, 0)
    lacks_final[0] = False
    count, width = lacks_final.shape
    added = lacks_final.cumsum(0)
    spare = int(added[-1].max())
    length = count + (spare if added.is_cpu else spare_rows.for_batch(spare))
    times = torch.arange(length, device=added.device)[:, None]
    places = times[:count] + added  # of each stored row, in the result
    # A final row starts out as a copy of the row after it, and padding as a copy of the last.
    sources = added.new_full((length, width), count - 1)
    for targets in (places, places - lacks_final.long()):
        sources.scatter_(0, targets, times[:count].expand_as(places))
    cells = (sources * width + torch.arange(width, device=added.device)).flatten()
    batch = {
        name: _taken(values, cells, length) if len(values) == count else values
        for name, values in stored.items()
        if not name.endswith(FINAL)
    }
    ends = lacks_final.nonzero(as_tuple=True)
    final_rows = places[ends] - 1, ends[1]
    for name, values in final_values(stored).items():
        batch[name][final_rows] = values[ends]
    is_added = torch.zeros_like(batch["final"]).index_put_(final_rows, lacks_final[ends])
    padding = (times >= places[-1]) & (places[-1] < length - 1)
    return batch | {
        "episode_start": batch["episode_start"] & ~is_added & (times <= places[-1]),
        "final": batch["final"] | is_added,
        "terminated": batch["terminated"] & is_added,
        "valid": batch["valid"] & ~is_added,
        "reward": batch["reward"].masked_fill_(is_added, 0),
        "padding": padding,
    }


def _taken(values: Tensor, cells: Tensor, length: int) -> Tensor:
    return values.flatten(0, 1).index_select(0, cells).unflatten(0, (length, -1))
