"""Stacks each column's latest observations. An episode's first one also stands in for those before it."""

from typing import Any

import numpy as np

from axiomrl.envs.adapters.batch import Columns, EnvBatch, Outcome
from axiomrl.envs.spaces.layout import Arrays, Layout
from axiomrl.envs.spaces.policy_map import PolicyMap


class HistoryEnvs(EnvBatch):
    """Around a batch that writes single frames. `policy_map` has the stacked layouts."""

    def __init__(self, inner: EnvBatch, policy_map: PolicyMap) -> None:
        self.columns_per_env = inner.columns_per_env
        super().__init__(policy_map.layouts[0], inner.envs, inner.running)
        self._inner, self.observed, self.opponents = inner, inner.observed, inner.opponents
        columns = len(inner.observed)
        self._frames, blank = policy_map.stacked(1).empty_rows(columns), policy_map.empty_rows(columns)
        self._stacks = {name: blank[name] for name in policy_map.stacked_fields}
        self._has_ended = np.ones(columns, bool)

    def reset(self, rows: Arrays) -> Columns:
        self._inner.patience, self._has_ended[:] = self.patience, True
        idle = self._inner.reset(self._frames)
        self._push(rows, idle)
        return idle

    def step(self, actions: np.ndarray, rows: Arrays) -> Outcome:
        outcome = self._inner.step(actions, self._frames)
        self._has_ended[outcome.broken] = True
        self._push(rows, outcome.final)
        return outcome

    def close(self) -> None:
        self._inner.close()

    def set_attributes(self, attributes: dict[str, Any]) -> None:
        self._inner.set_attributes(attributes)

    def _push(self, rows: Arrays, final: Columns) -> None:
        moved, self.instances = self.observed, self._inner.instances
        begun = moved & self._has_ended
        for name, stack in self._stacks.items():
            frames = self._frames[name]
            stack[moved] = np.concatenate([stack[moved, 1:], frames[moved, None]], 1)
            stack[begun] = frames[begun, None]
        for name, values in (self._frames | self._stacks).items():
            rows[name][:] = values
        self._has_ended[moved] = False
        self._has_ended[final] = True


def stacked_episode(rows: Arrays, layout: Layout) -> Arrays:
    """The rows of one whole episode, with single frames, as `layout` holds them."""
    if layout.history == 1:
        return rows
    steps = np.arange(len(rows[layout.observations[0].field]))
    frames = np.maximum(steps[:, None] + np.arange(1 - layout.history, 1), 0)
    return rows | {part.field: rows[part.field][frames] for part in layout.stored_parts}
