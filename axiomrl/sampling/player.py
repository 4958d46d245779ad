"""One policy, with one source of weights, acting on cells of the slots."""

from typing import Any

import numpy as np

from axiomrl.sampling.actor import MakeActor
from axiomrl.sampling.pipeline import Pipeline
from axiomrl.shared.weights import Weights


class Player:
    """A cell is a row of a column. With rows laid end to end, one index reaches those of many requests."""

    def __init__(
        self, pipeline: Pipeline, make_actor: MakeActor, policy: int, weights: Weights, most: int, device: str
    ) -> None:
        slots, policy_map = pipeline.slots, pipeline.source.policy_map
        self._weights, self._start = weights, sum(pipeline.weight_counts[:policy])
        self._asked = self._version = -1
        fields = dict(policy_map.layouts[policy].fields)
        fields |= {name: slots.fields[name] for name in ("state", "final") if "state" in slots.fields}
        self.actor = make_actor(pipeline, policy, fields, most, device)
        cells = {name: array.reshape(-1, *array.shape[2:]) for name, array in slots.arrays.items()}
        self._cells = policy_map.view(policy, cells)
        self._extra = [cells[name] for name in pipeline.extra_fields]
        self._next_states = cells["state"][slots.column_count :] if "state" in cells else None

    def act(self, cells: np.ndarray, version: int, rng: Any, adjacent: bool = False) -> None:
        """Fills those cells of the slots with the decisions of that version of the weights."""
        if version != self._asked:
            self._asked, self._version = version, self._weights.read(version, self.actor.weights, self._start)
            self.actor.use_weights()
        for name, array in self.actor.inputs(len(cells)).items():
            self._cells[name].take(cells, 0, array, "clip")  # any other mode copies twice

        action, log_prob, state, *extra = self.actor.act(len(cells), rng)

        where = slice(cells[0], cells[-1] + 1) if adjacent else cells
        self._cells["action"][where] = action
        self._cells["log_prob"][where] = log_prob
        self._cells["version"][where] = self._version
        if self._next_states is not None:
            self._next_states[where] = state
        for cells_of_field, values in zip(self._extra, extra, strict=True):
            cells_of_field[where] = values
