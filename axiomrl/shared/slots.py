"""Trajectory slots: where workers write, inference acts and the learner reads.

Every field is one array of [T + 1 rows, columns, ...]. A slot is a range of columns as wide as its group.
Each group fills a small ring of slots in turn, and numbers its fillings from 0. Two counters per group say
whether a slot is the worker's or the learner's. Each counter has a single writer, so there is no lock for a
dying process to hold. A memory fence separates each counter from the rows that it guards.
"""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from axiomrl.envs.adapters.batch import empty_row
from axiomrl.envs.spaces.layout import Arrays, Fields
from axiomrl.envs.spaces.policy_map import PolicyMap
from axiomrl.linux import memory_fence
from axiomrl.shared.memory import SharedBlock, stacked

NOT_DUE = -1


def trajectory_fields(
    policy_map: PolicyMap, resets_in_step: bool, self_play: bool = False, info_keys: Sequence[str] = ()
) -> Fields:
    """What one row holds. A slot's last row has only what the envs write, and is the next slot's first."""
    shown = empty_row(policy_map, 1, resets_in_step, info_keys)  # all that the envs write
    return {
        **{name: (values.shape[1:], values.dtype.name) for name, values in shown.items()},
        "action": ((policy_map.action_size,), "float32"),
        "log_prob": ((), "float32"),  # of the action, under the policy that acted
        "version": ((), "int64"),  # of that policy
        "reward": ((), "float32"),  # for the action
        **({"padding": ((), "bool")} if policy_map.agents else {}),  # the column has no action here or later
        **({"opponent": ((), "int64")} if self_play else {}),  # the frozen version that acted, or else 0
    }


def acted_rows(trajectories: Mapping[str, Any]) -> Any:
    """Flags [T, B] of the rows whose actions the learner's policies chose and the envs took.

    The trajectories are [T + 1, B], as arrays or as tensors.
    """
    acted = ~trajectories["final"][:-1]
    if "padding" in trajectories:  # a trajectory that ends early: its newest row, and all after it
        acted = acted & ~trajectories["padding"][:-1]
    return acted & (trajectories["opponent"][:-1] == 0) if "opponent" in trajectories else acted


class Slots:
    """The rings of all groups. A row holds `fields`, and a slot also the `carry` before its first row."""

    def __init__(
        self, fields: Fields, carry: Fields, rollout: int, group_widths: list[int], per_group: int
    ) -> None:
        self.fields = fields
        self.carry = carry
        self.rollout = rollout
        self.widths = group_widths
        self.per_group = per_group
        *self._offsets, self._ring_stride = accumulate(group_widths, initial=0)
        self.column_count = per_group * self._ring_stride
        self._rows = SharedBlock(
            stacked(fields, rollout + 1, self.column_count) | stacked(carry, 1, self.column_count)
        )
        groups = len(group_widths)
        self.turns = SharedBlock(
            {
                "granted": ((groups,), "int64"),  # by the learner: numbers below this may be filled
                "filled": ((groups,), "int64"),  # by the worker: numbers below this are full
                "version": ((groups, per_group), "int64"),  # the newest weights when the slot was granted
                "due": ((self.column_count,), "int64"),  # with many agents: the row that needs an action
                "column": ((self.column_count,), "int64"),  # the same in each slot that one agent fills
            }
        )
        self.turns["column"][:] = np.arange(self.column_count) % self._ring_stride

    @property
    def arrays(self) -> Arrays:
        """Each field of all slots, as [rollout + 1, all columns, ...]. The carry's have one row."""
        return self._rows.arrays

    def columns(self, group: int, number: int) -> slice:
        """The columns of the slot that the group fills as its `number`-th."""
        start = number % self.per_group * self._ring_stride + self._offsets[group]
        return slice(start, start + self.widths[group])

    def view(self, group: int, number: int) -> Arrays:
        columns = self.columns(group, number)
        return {name: array[:, columns] for name, array in self.arrays.items()}

    def grant(self, group: int, version: int) -> None:
        """Lets the group fill one more slot."""
        self.turns["version"][group, self.turns["granted"][group] % self.per_group] = version
        memory_fence()
        self.turns["granted"][group] += 1

    def may_fill(self, group: int, number: int) -> bool:
        """Whether the learner has freed the slot for the group's filling of that number."""
        granted = number < self.turns["granted"][group]
        if granted:
            memory_fence()
        return granted

    def mark_filled(self, group: int) -> None:
        """Marks the group's present slot as full."""
        memory_fence()
        self.turns["filled"][group] += 1

    def fillings(self, group: int) -> int:
        """How many slots the group has filled."""
        count = int(self.turns["filled"][group])
        memory_fence()
        return count

    def version_at_grant(self, group: int, number: int) -> int:
        """The version of the weights that were newest as that slot was granted."""
        return int(self.turns["version"][group, number % self.per_group])
