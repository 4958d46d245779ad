"""Inference: answers many requests with one forward pass of each policy, straight into their slots."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from axiomrl.sampling.actor import MakeActor
from axiomrl.sampling.pipeline import Pipeline, Stream
from axiomrl.shared.messages import Request
from axiomrl.shared.slots import NOT_DUE
from axiomrl.shared.weights import Weights


class Inference:
    """Serves the groups of many workers if it is central, or else those of the worker that it lives in."""

    def __init__(self, pipeline: Pipeline, make_actor: MakeActor, index: int, generation: int = 0) -> None:
        self._slots = slots = pipeline.slots
        self._weights = pipeline.weights
        self._deterministic = pipeline.config.deterministic
        self._meter = pipeline.telemetry.meter("inference", index)
        self.groups = groups = pipeline.plan.groups_served_by(index)

        policy_map = pipeline.source.policy_map
        devices = pipeline.config.acting_devices
        most, device = sum(slots.widths[group] for group in groups), devices[index % len(devices)]
        pool = [pipeline.opponents.weights] * pipeline.opponents.weights.kept if pipeline.opponents else []
        self._players = [  # the learner's, and then those of each place in the pool
            [
                Player(pipeline, make_actor, policy, weights, most, device)
                for policy in range(len(policy_map.names))
            ]
            for weights in (pipeline.weights, *pool)
        ]
        self._rng = {
            group: self._players[0][0].actor.rng(pipeline.seed(Stream.ACTIONS, group, generation))
            for group in (groups if self._deterministic else groups[:1])
        }
        self._policy_of_column, self._has_agents = (
            np.array(policy_map.policy_of_column),
            bool(policy_map.agents),
        )
        self._plays_alone = len(policy_map.names) == 1 and not policy_map.agents
        numbers = np.arange(slots.arrays["final"].size).reshape(-1, slots.column_count)
        self._numbers = {  # of the cells, by group, slot and row
            group: [numbers[:, slots.columns(group, slot)].copy() for slot in range(slots.per_group)]
            for group in groups
        }

    def serve(self, requests: Sequence[Request]) -> None:
        """At most one request per group."""
        with self._meter:
            if not self._deterministic:
                self._act(requests, self._weights.latest, self._rng[self.groups[0]])
                return
            for request in requests:  # alone, since a batch's size can change the last bit of a result
                version = self._slots.version_at_grant(request.group, request.number)
                self._act([request], version, self._rng[request.group])

    def _act(self, requests: Sequence[Request], version: int, rng: Any) -> None:
        per_group = self._slots.per_group
        if self._has_agents:
            pieces = [self._due(self._numbers[group][number % per_group][0]) for group, number, _ in requests]
        else:
            pieces = [self._numbers[group][number % per_group][row] for group, number, row in requests]
        cells = pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
        if self._plays_alone:
            self._players[0][0].act(cells, version, rng, adjacent=len(pieces) == 1)
            return
        count, stored = len(self._players[0]), self._slots.arrays.get("opponent")
        who = self._policy_of_column[cells % len(self._policy_of_column)] + (
            0 if stored is None else count * stored.take(cells)
        )
        for one in np.unique(who).tolist():
            opponent, policy = divmod(one, count)
            place = opponent and 1 + opponent % (len(self._players) - 1)
            self._players[place][policy].act(cells[who == one], opponent or version, rng)

    def _due(self, columns: np.ndarray) -> np.ndarray:
        rows = self._slots.turns["due"][columns]
        return (rows * self._slots.column_count + columns)[rows != NOT_DUE]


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
