"""Writes a simulator's batched observations into rows on the device, and finds bad values there."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from axiomrl.device.staging import Tensors
from axiomrl.envs.making.spec import agent_info
from axiomrl.envs.spaces.layout import Layout, mask_pieces
from axiomrl.envs.spaces.nests import KeyPath, pick
from axiomrl.envs.spaces.observations import MASK_KEY, ObservationPart
from axiomrl.envs.spaces.policy_map import PolicyMap
from axiomrl.models.inputs import with_remainders
from axiomrl.simulator.arrays import CastCheck, as_tensor, copy_checked


class RowWriter:
    """For one row of tensors [envs x agents, ...], in which an env's agents lie side by side."""

    def __init__(self, policy_map: PolicyMap, row: Tensors, losses: CastCheck) -> None:
        self._losses, self._layout = losses, policy_map.layouts[0]
        self._parts: list[tuple[Tensors, KeyPath, ObservationPart]] = []
        self._masks: list[tuple[Tensor, KeyPath, Layout]] = []
        agents: dict[KeyPath, int] = {(agent,): role for agent, role in policy_map.agents.items()} or {(): 0}
        for place, (path, role) in enumerate(agents.items()):
            layout = policy_map.layouts[role]
            own = {name: each[place :: len(agents)] for name, each in policy_map.view(role, row).items()}
            self._parts += [(own, (*path, *part.path), part) for part in layout.own_parts]
            self._parts += [(own, part.path, part) for part in layout.global_parts]
            self._masks += [(own[MASK_KEY], path, layout)] if layout.mask_source else []

    def write(self, observation: Any, info: Mapping[str, Any]) -> None:
        """Copies a batch of observations, with their masks. Where there is no mask, all is allowed."""
        if MASK_KEY in info and not self._masks:
            self._layout.refuse_late_mask()
        for own, path, part in self._parts:
            _copy_part(own, part, pick(observation, path), self._losses)
        for target, path, layout in self._masks:
            in_info = agent_info(info, str(path[0])) if path else info
            holder = pick(observation, path) if layout.mask_source == "observation" else in_info
            if pieces := list(mask_pieces(holder.get(MASK_KEY), layout.actions.nest)):
                flags = [as_tensor(piece).reshape(len(target), -1) for piece in pieces]
                copy_checked(target, torch.cat(flags, 1), MASK_KEY, self._losses)
            else:
                target.fill_(True)

    def write_listed(self, observations: Any) -> None:
        """Copies observations that are listed env by env, with None for those that have none."""
        for target, path, layout in self._masks:
            for env, observation in enumerate(observations if layout.mask_source == "observation" else ()):
                if observation is not None:
                    pieces = mask_pieces(pick(observation, path)[MASK_KEY], layout.actions.nest)
                    copy_checked(
                        target[env], torch.cat([as_tensor(each).flatten() for each in pieces]), MASK_KEY
                    )
        for own, path, part in self._parts:
            for env, observation in enumerate(observations):
                if observation is not None:
                    row = {stored.field: own[stored.field][env] for stored in part.with_remainders}
                    _copy_part(row, part, pick(observation, path))


def _copy_part(rows: Tensors, part: ObservationPart, value: Any, losses: CastCheck | None = None) -> None:
    if not part.remainders:
        copy_checked(rows[part.field], value, part.field, losses)
        return
    for field, values in with_remainders(part, as_tensor(value)).items():
        copy_checked(rows[field], values, part.field)


def find_bad_value(policy_map: PolicyMap, rows: Tensors, counted: Tensor) -> tuple[int, int, str] | None:
    """The row, the column and the nature of the first value that no network may see, if there is one.

    `rows` are [T, B, ...], of which only those flagged in `counted` [T, B] are looked at.
    """
    for role, layout in enumerate(policy_map.roles.values()):
        own = policy_map.view(role, rows)
        for part in layout.observations:
            values = own[part.field].reshape(*counted.shape, -1)
            if part.sizes:
                codes = values - values.new_tensor(part.starts)
                outside = ((codes < 0) | (codes >= values.new_tensor(part.sizes))).any(2)
                for row, column in (outside & counted).nonzero()[:1].tolist():
                    return row, column, f"a value outside its space in {part.field}"
            elif part.dtype == "float32" and (found := find_not_finite(values, counted, part.field)):
                return found
    return None


def find_not_finite(values: Tensor, counted: Tensor, name: str) -> tuple[int, int, str] | None:
    """The same for NaN and infinity in values [T, B, size]. A sum is the cheapest thing that they spoil."""
    for row, column in (~values.sum(2).isfinite() & counted).nonzero()[:1].tolist():
        return row, column, f"{'NaN' if values[row, column].isnan().any() else 'infinity'} in {name}"
    return None
