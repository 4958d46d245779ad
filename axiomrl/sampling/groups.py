"""Groups: envs that step together, and their place in their ring of slots."""

from functools import cached_property

import numpy as np

from axiomrl.envs.adapters.batch import EnvBatch, EnvFault, Episode
from axiomrl.envs.spaces.layout import Arrays
from axiomrl.envs.spaces.policy_map import PolicyMap
from axiomrl.shared.messages import Request
from axiomrl.shared.slots import NOT_DUE, Slots


class Group:
    """Each step fills one row, which the envs write in place."""

    def __init__(self, index: int, envs: EnvBatch, slots: Slots, policy_map: PolicyMap) -> None:
        self.index, self.envs, self._slots = index, envs, slots
        self.number, self.row = slots.fillings(index), 0
        self.slot: Arrays | None = None  # None while it waits for the learner to grant one
        self._episodes: list[Episode] = []
        self._observed = list(policy_map.fields)
        self._first_row = {
            name: np.zeros_like(array[0])
            for name, array in slots.view(index, 0).items()
            if name in (*self._observed, "state", "final", "terminated")
        }

    @cached_property
    def _row_views(self) -> list[list[tuple[np.ndarray, Arrays, np.ndarray]]]:
        """Each step's actions, next observations and rewards. A worker that just woke slices slowly."""
        return [
            [
                (
                    slot["action"][row],
                    {name: slot[name][row + 1] for name in self._observed},
                    slot["reward"][row],
                )
                for row in range(self._slots.rollout)
            ]
            for slot in (self._slots.view(self.index, number) for number in range(self._slots.per_group))
        ]

    def reset(self) -> None:
        """Builds its envs, whose first observations will begin its first slot."""
        idle = self.envs.reset({name: self._first_row[name] for name in self._observed})
        self._first_row["final"][idle] = True

    @property
    def can_begin_slot(self) -> bool:
        """Whether it is waiting, and has been granted a slot."""
        return self.slot is None and self._slots.may_fill(self.index, self.number)

    @property
    def request(self) -> Request:
        """For the actions of its present row."""
        return Request(self.index, self.number, self.row)

    def begin_slot(self) -> None:
        """Starts the next one from the row that the last one ended with."""
        self.slot, self.row = self._slots.view(self.index, self.number), 0
        for name, values in self._first_row.items():
            self.slot[name][0] = values
        self.slot["final"][1:] = self.slot["terminated"][1:] = False

    def step(self) -> list[EnvFault]:
        """Applies the present row's actions, and moves on. Returns the envs that had to be rebuilt."""
        slot, row = self.slot, self.row
        assert slot is not None
        actions, observations, rewards = self._row_views[self.number % self._slots.per_group][row]
        outcome = self.envs.step(actions, observations)
        rewards[:] = outcome.reward
        if len(outcome.final):
            slot["final"][row + 1][outcome.final] = slot["terminated"][row + 1][outcome.terminated] = True
        if len(outcome.broken):  # their last good observations end their episodes, as a time limit would
            slot["final"][row, outcome.broken] = True
            if "state" in slot:
                slot["state"][row + 1, outcome.broken] = 0
        self._episodes += outcome.episodes
        self.row += 1
        return outcome.faults

    def end_slot(self) -> list[Episode]:
        """Returns those that ended in it."""
        assert self.slot is not None
        self._carry_over(self.slot)
        episodes, self.slot, self._episodes = self._episodes, None, []
        self.number += 1
        self._slots.mark_filled(self.index)
        return episodes

    def _carry_over(self, slot: Arrays) -> None:
        self._first_row = {name: slot[name][-1] for name in self._first_row}


class AgentGroup(Group):
    """Each column moves on only when its agent is shown something, so each has a row of its own.

    The slot is full when one column is. The others end in idle rows, and their newest rows, whose actions may
    still await a reward, begin the next slot.
    """

    def __init__(self, index: int, envs: EnvBatch, slots: Slots, policy_map: PolicyMap) -> None:
        super().__init__(index, envs, slots, policy_map)
        self._columns = np.arange(slots.widths[index])
        self._rows = np.zeros_like(self._columns)
        self._newest = policy_map.empty_rows(len(self._columns))
        self._second_state: np.ndarray | None = None

    def reset(self) -> None:
        self._first_row["final"][self.envs.reset(self._newest)] = True
        self._first_row |= {name: self._written[name] for name in self._written if name in self._slots.fields}

    def begin_slot(self) -> None:
        super().begin_slot()
        assert self.slot is not None
        if self._second_state is not None:
            self.slot["state"][1] = self._second_state
        self._rows[:] = 0
        self._due = self._slots.turns["due"][self._slots.columns(self.index, self.number)]
        self._mark_due(self.slot)

    def step(self) -> list[EnvFault]:
        slot, rows = self.slot, self._rows
        assert slot is not None
        outcome = self.envs.step(slot["action"][rows, self._columns], self._newest)
        slot["final"][rows[outcome.broken], outcome.broken] = True
        moved = np.flatnonzero(self.envs.observed)
        slot["reward"][rows[moved], moved] = np.take(outcome.reward, moved)
        if "state" in slot:
            begun = moved[slot["final"][rows[moved], moved]]
            slot["state"][rows[begun] + 1, begun] = 0
        rows[moved] += 1
        for name, values in self._written.items():
            if name in slot:
                slot[name][rows[moved], moved] = values[moved]
        slot["final"][rows[outcome.final], outcome.final] = True
        slot["terminated"][rows[outcome.terminated], outcome.terminated] = True
        self._episodes += outcome.episodes
        self.row = int(rows.max())
        if self.row < self._slots.rollout:
            self._mark_due(slot)
        return outcome.faults

    @property
    def _written(self) -> Arrays:
        return self._newest | {"opponent": self.envs.opponents}

    def _mark_due(self, slot: Arrays) -> None:
        due = self.envs.observed & ~slot["final"][self._rows, self._columns]
        self._due[:] = np.where(due, self._rows, NOT_DUE)

    def _carry_over(self, slot: Arrays) -> None:
        rows, columns, last = self._rows, self._columns, self._slots.rollout
        self._first_row = {name: array[rows, columns] for name, array in slot.items()}
        if "state" in slot:
            self._second_state = slot["state"][np.minimum(rows + 1, last), columns]
        later = np.arange(last + 1)[:, None] - rows
        idle = np.nonzero(later > 0)
        for name in self._observed:  # even rows that count for nothing pass through the network
            slot[name][idle] = self._first_row[name][idle[1]]
        slot["final"][(later >= 0) & (rows < last)] = True
