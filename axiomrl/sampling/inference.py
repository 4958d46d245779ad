"""Inference answers many requests with one forward pass of each policy, and writes actions into the slots.

A cell is one row of one column. With the slots' rows laid end to end, one index reaches many requests' cells.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from axiomrl.envs.spaces.layout import Arrays
from axiomrl.models.carry import HISTORY, carry_fields, needed_by
from axiomrl.sampling.actor import MakeActor
from axiomrl.sampling.pipeline import Pipeline, Stream
from axiomrl.shared.messages import Request
from axiomrl.shared.slots import NOT_DUE, Slots
from axiomrl.shared.weights import Weights


class SlotCells(NamedTuple):
    """Where the rows of one slot lie among all cells."""

    spans: list[slice]  # of each row
    cells: list[bytes]  # the same as indices, since bytes are joined several times faster than arrays
    seats: np.ndarray

    @classmethod
    def of(cls, slots: Slots, group: int, number: int, seat_of_column: np.ndarray) -> "SlotCells":
        columns = slots.columns(group, number)
        offsets = range(0, slots.rollout * slots.column_count, slots.column_count)
        spans = [slice(offset + columns.start, offset + columns.stop) for offset in offsets]
        return cls(
            spans, [np.arange(span.start, span.stop).tobytes() for span in spans], seat_of_column[columns]
        )


def _joined(cells: list[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(cells), int)


class Inference:
    """Serves the groups of many workers if it is central, or else those of the worker that it lives in.

    The carry, such as a recurrent state, stays here. A slot stores only the carry before its first row.
    """

    def __init__(self, pipeline: Pipeline, make_actor: MakeActor, index: int, generation: int = 0) -> None:
        policy_map, devices = pipeline.source.policy_map, pipeline.config.acting_devices
        self.groups = groups = pipeline.plan.groups_served_by(index)
        self._slots = slots = pipeline.slots
        self._weights = pipeline.weights
        self._deterministic = pipeline.config.deterministic
        self._meter = pipeline.telemetry.meter("inference", index)
        self._policy_of_column = np.array(policy_map.policy_of_column)
        self._has_agents = bool(policy_map.agents)
        self._plays_alone = len(policy_map.names) == 1 and not policy_map.agents
        # A seat is the index of one env's or agent's carry. It is the same in all of the group's slots.
        self._seat_of_column = np.zeros(slots.column_count, np.int64)
        for slot in range(slots.per_group):
            columns = np.r_[*(slots.columns(group, slot) for group in groups)]
            self._seat_of_column[columns] = np.arange(len(columns))
        self._rings = {
            group: [SlotCells.of(slots, group, slot, self._seat_of_column) for slot in range(slots.per_group)]
            for group in groups
        }
        self._carry_before = {  # the latest row that was noted, of each seat
            name: np.zeros((len(columns), *shape), dtype) for name, (shape, dtype) in slots.carry.items()
        }
        pool = [pipeline.opponents.weights] * pipeline.opponents.weights.kept if pipeline.opponents else []
        self._players = [  # the learner's, and then those of each place in the pool
            [
                Player(pipeline, make_actor, policy, weights, len(columns), devices[index % len(devices)])
                for policy in range(len(policy_map.names))
            ]
            for weights in (pipeline.weights, *pool)
        ]
        self._rng = {
            group: self._players[0][0].actor.rng(pipeline.seed(Stream.ACTIONS, group, generation))
            for group in (groups if self._deterministic else groups[:1])
        }

    def serve(self, requests: Sequence[Request]) -> None:
        """Writes the actions for these requests, of which each group may have one."""
        with self._meter:
            if not self._deterministic:
                self._act(requests, self._weights.latest, self._rng[self.groups[0]])
                return
            for request in requests:  # alone, since a batch's size can change the last bit of a result
                group, number, _ = request
                self._act([request], self._slots.version_at_grant(group, number), self._rng[group])

    def _act(self, requests: Sequence[Request], version: int, rng: Any) -> None:
        rings, per_group = self._rings, self._slots.per_group
        if self._plays_alone and len(requests) == 1 and requests[0][2]:  # as in a worker: nothing to gather
            group, number, row = requests[0]
            slot = rings[group][number % per_group]
            self._players[0][0].act(slot.spans[row], len(slot.seats), slot.seats, version, rng)
            return
        if self._has_agents:
            cells = self._due(_joined([rings[group][n % per_group].cells[0] for group, n, _ in requests]))
        else:
            cells = _joined([rings[group][n % per_group].cells[row] for group, n, row in requests])
        if self._plays_alone and not self._carry_before:
            self._players[0][0].act(cells, len(cells), None, version, rng)
            return
        begun = [rings[group][number % per_group] for group, number, row in requests if not row]
        for player, own, own_version in self._split(cells, version):
            seats = self._seat_of_column[own % self._slots.column_count] if self._carry_before else None
            # With many agents, any row may turn out to be the first of the next slot.
            if seats is not None and (begun or self._has_agents):
                player.copy_carry(seats, self._carry_before)
            player.act(own, len(own), seats, own_version, rng)
        for slot in begun:
            for name, values in self._carry_before.items():
                self._slots.arrays[name][0, slot.spans[0]] = values[slot.seats]

    def _split(self, cells: np.ndarray, version: int) -> list[tuple["Player", np.ndarray, int]]:
        """Splits cells by the player that acts on them. Returns each player, its cells and its version."""
        if self._plays_alone:
            return [(self._players[0][0], cells, version)]
        policies, opponents = len(self._players[0]), self._slots.arrays.get("opponent")
        who = self._policy_of_column.take(cells % len(self._policy_of_column))
        if opponents is not None:
            who += policies * opponents.take(cells)
        found = []
        for player in np.unique(who).tolist():
            opponent, policy = divmod(player, policies)
            place = opponent and 1 + opponent % (len(self._players) - 1)
            found.append((self._players[place][policy], cells[who == player], opponent or version))
        return found

    def _due(self, columns: np.ndarray) -> np.ndarray:
        rows = self._slots.turns["due"][columns]
        return (rows * self._slots.column_count + columns)[rows != NOT_DUE]


class Player:
    """Acts with one policy, on the learner's weights or a frozen opponent's, for up to `seats` columns."""

    def __init__(
        self,
        pipeline: Pipeline,
        make_actor: MakeActor,
        policy: int,
        weights: Weights,
        seats: int,
        device: str,
    ) -> None:
        policy_map = pipeline.source.policy_map
        self._weights = weights
        self._start = sum(pipeline.weight_counts[:policy])
        self._asked = self._version = -1
        carry = carry_fields(pipeline.carried, policy_map.layouts[policy])
        self._stored_names = {
            name: policy_map.stored_name(policy, name) if name.endswith(HISTORY) else name for name in carry
        }
        fields = dict(policy_map.layouts[policy].stacked(1).fields)
        if carry:
            fields |= needed_by(carry) | {"seat": ((), "int64")}
        self.actor = make_actor(pipeline, policy, fields, carry, seats, device)
        cells = {name: array.reshape(-1, *array.shape[2:]) for name, array in pipeline.slots.arrays.items()}
        self._cells = policy_map.stacked(1).view(policy, cells)
        self._extra = [cells[name] for name in pipeline.extra_fields]

    def act(self, cells: np.ndarray | slice, count: int, seats: Any, version: int, rng: Any) -> None:
        """Fills those `count` cells of the slots with the decisions of that version of the weights."""
        actor, fields = self.actor, self._cells
        if version != self._asked:
            self._asked = version
            self._version = self._weights.read(version, actor.weights, self._start)
            actor.use_weights()
        for name, array in actor.inputs(count).items():
            if name == "seat":
                array[...] = seats
            elif type(cells) is slice:
                array[...] = fields[name][cells]
            else:
                fields[name].take(cells, 0, array, "clip")  # any other mode copies twice
        decided = actor.act(count, rng)
        fields["action"][cells] = decided[0]
        fields["log_prob"][cells] = decided[1]
        fields["version"][cells] = self._version
        if self._extra:
            for field, values in zip(self._extra, decided[2:], strict=True):
                field[cells] = values

    def copy_carry(self, seats: np.ndarray, target: Arrays) -> None:
        """Copies the carry of those seats to arrays that have the slots' names."""
        for name, values in self.actor.carry(seats).items():
            target[self._stored_names[name]][seats] = values
