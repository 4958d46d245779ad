"""A group is a batch of envs that step together. It writes their rows into its own ring of slots."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from axiomrl.envs.adapters.batch import FLAGS, EnvBatch, EnvFault
from axiomrl.envs.spaces.layout import Arrays
from axiomrl.shared.slots import NOT_DUE, Slots


class Group:
    """Each step fills one row, which the envs write in place.

    A worker wakes with cold CPU caches, and then any call to NumPy takes microseconds.
    So every view is made once, flags are cleared as a slot begins, and rewards are written as it ends.
    """

    def __init__(self, index: int, envs: EnvBatch, slots: Slots) -> None:
        self.index = index
        self.envs = envs
        self.number = slots.fillings(index)
        self.row = 0
        self.slot: Arrays | None = None  # None while it waits for the learner to grant one
        self._slots = slots
        self._ring = [slots.view(index, number) for number in range(slots.per_group)]
        self._first_row: Arrays = {}  # of the next slot
        self._rewards: list[Any] = []  # of each step in this slot

    def start(self) -> None:
        self._first_row = self.envs.start()
        self.envs.clears_flags = False
        self._ring_steps = [  # of each slot: each step's actions, and the row that it writes
            [
                (slot["action"][row], {name: slot[name][row + 1] for name in self._first_row})
                for row in range(self._slots.rollout)
            ]
            for slot in self._ring
        ]

    @property
    def can_begin_slot(self) -> bool:
        return self.slot is None and self._slots.may_fill(self.index, self.number)

    def begin_slot(self) -> None:
        """Starts the next slot from the row that the last one ended with."""
        slot = self._enter_slot()
        self._steps = self._ring_steps[self.number % len(self._ring)]
        for name in FLAGS:
            slot[name][1:] = False

    def step(self) -> Sequence[EnvFault]:
        """Applies the present row's actions, and moves on. Returns the envs that had to be rebuilt."""
        actions, next_row = self._steps[self.row]
        outcome = self.envs.step(actions, next_row)
        self._rewards.append(outcome.reward)
        if outcome.broken:  # their last good observations end their episodes, as a time limit would
            assert self.slot is not None
            self.slot["final"][self.row, outcome.broken] = True
        self.row += 1
        return outcome.faults

    def end_slot(self) -> None:
        assert self.slot is not None
        self._complete(self.slot)
        self.slot = None
        self.number += 1
        self._slots.mark_filled(self.index)

    def _enter_slot(self) -> Arrays:
        self.slot = slot = self._ring[self.number % len(self._ring)]
        self.row = 0
        for name, values in self._first_row.items():
            slot[name][0] = values
        return slot

    def _complete(self, slot: Arrays) -> None:
        """Writes the slot's rewards, and keeps its last row to begin the next slot."""
        slot["reward"][:-1] = self._rewards
        self._rewards.clear()
        self._first_row = self._steps[-1][1]


class AgentGroup(Group):
    """A group of multi-agent envs. A column advances only when its agent gets an observation.

    The slot is full when one column is. The others end in padding, and their newest rows, whose actions may
    still await a reward, begin the next slot.
    """

    def start(self) -> None:
        self._shown = self.envs.start()  # the newest row of each column
        self._columns = np.arange(len(self.envs.observed))
        self._rows = np.zeros_like(self._columns)
        self._written = self._shown | (
            {"opponent": self.envs.opponents} if "opponent" in self._slots.fields else {}
        )
        self._first_row = self._written

    def begin_slot(self) -> None:
        self._enter_slot()
        self._rows[:] = 0
        self._due = self._slots.turns["due"][self._slots.columns(self.index, self.number)]
        self._mark_due()

    def step(self) -> Sequence[EnvFault]:
        slot, rows = self.slot, self._rows
        assert slot is not None
        outcome = self.envs.step(slot["action"][rows, self._columns], self._shown)
        if broken := outcome.broken:
            slot["final"][rows[broken], broken] = True
        moved = np.flatnonzero(self.envs.observed)
        slot["reward"][rows[moved], moved] = outcome.reward[moved]
        rows[moved] += 1
        for name, values in self._written.items():
            slot[name][rows[moved], moved] = values[moved]
        self.row = int(rows.max())
        if self.row < self._slots.rollout:
            self._mark_due()
        return outcome.faults

    def _mark_due(self) -> None:
        self._due[:] = np.where(self.envs.observed & ~self._shown["final"], self._rows, NOT_DUE)

    def _complete(self, slot: Arrays) -> None:
        rows, last = self._rows, self._slots.rollout
        self._first_row = {name: slot[name][rows, self._columns] for name in self._slots.fields}
        # No policy acts on a final row, so such a row has no carry.
        self._first_row["episode_start"] |= self._first_row["final"]
        ahead = np.arange(last + 1)[:, None] - rows
        unused = np.nonzero(ahead > 0)
        for name in self.envs.policy_map.fields:  # even rows that count for nothing pass through the network
            slot[name][unused] = self._first_row[name][unused[1]]
        for name in ("episode_start", "final", "terminated"):
            slot[name][unused] = False
        slot["padding"][:] = (ahead >= 0) & (rows < last)
