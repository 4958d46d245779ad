"""What `--teacher` names, as something that labels trajectories with its own actions."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from axiomrl.config.settings import Config
from axiomrl.envs.spaces.actions import ActionLayout
from axiomrl.envs.spaces.layout import Layout, as_numpy, read_part
from axiomrl.envs.spaces.nests import pick
from axiomrl.envs.spaces.observations import MASK_KEY
from axiomrl.errors import SettingsError
from axiomrl.models.history import History
from axiomrl.models.inputs import prepared
from axiomrl.models.policy import Policy, Tensors
from axiomrl.usercode.importing import import_object

# From trajectories [T + 1, B, ...] to action rows [T + 1, B, size], in the policy's units.
Teacher = Callable[[Tensors], Tensor]


def teacher_of(settings: Config, layout: Layout, device: torch.device | str = "cpu") -> Teacher:
    """For a student with that layout. Raises SettingsError if it cannot teach that one."""
    path = settings.teacher or ""
    if ":" in path and not Path(path).exists():
        return FunctionTeacher(import_object(path), layout)
    load = import_object("axiomrl:load")  # as a user's algorithm would, since runs are a layer above this one
    return RunTeacher(load(path, no_code=settings.no_code).policy.to(device), layout)


class RunTeacher:
    """A trained policy, which acts greedily. It remembers each column's episode, if it has a memory."""

    def __init__(self, policy: Policy, layout: Layout) -> None:
        seen = [each.part for each in policy.actor_inputs]
        for part in seen:
            if part.stacked(1) not in layout.stacked(1).observations:
                raise SettingsError(
                    f"the teacher needs {part.field} of the shape {part.frame}, which this env does not give"
                )
        if policy.layout.actions != layout.actions:
            raise SettingsError("the teacher's actions differ from this env's")
        given = [stored for part in seen for stored in part.with_remainders if stored.field in layout.fields]
        self._policy, self._layout, self._history = policy, layout, History(given)
        # Equal spaces may be scaled differently, as an int16's was up to format 4.
        (centre, radius), (own_centre, own_radius) = (_scales(own.actions) for own in (policy.layout, layout))
        conversion = np.stack([centre - own_centre, radius]) / np.where(own_radius, own_radius, 1)
        self._shift, self._ratio = next(policy.parameters()).new_tensor(conversion)
        self._actor_size = policy.actor.span.stop
        self._memory = next(policy.parameters()).new_zeros(0, self._actor_size + self._history.size)

    @torch.no_grad()
    def __call__(self, batch: Tensors) -> Tensor:
        frames = newest_frames(batch, self._layout)
        if not self._memory.shape[1]:
            rows = {name: each.flatten(0, 1) for name, each in frames.items()}
            return self._act(rows, self._memory.new_zeros(batch["final"].numel(), 0))[0].unflatten(
                0, batch["final"].shape
            )
        columns, actions = batch["column"][0], []
        missing = max(0, int(columns.max()) + 1 - len(self._memory))
        self._memory = torch.nn.functional.pad(self._memory, (0, 0, 0, missing))
        memory = kept = self._memory[columns]
        for row, is_final in enumerate(batch["final"][:-1]):
            action, memory = self._act({name: each[row] for name, each in frames.items()}, memory)
            memory = memory * ~is_final[:, None]
            kept = torch.where((batch["valid"][row] | batch["valid"][max(0, row - 1)])[:, None], memory, kept)
            actions.append(action)
        self._memory[columns] = kept
        return torch.stack([*actions, actions[-1]])

    def _act(self, frames: Tensors, memory: Tensor) -> tuple[Tensor, Tensor]:
        policy = self._policy
        rows, past = self._history.push(frames, memory[:, self._actor_size :])
        parts = prepared(policy.actor_inputs, rows)
        features, state = policy.actor.step(parts, {"state": memory})
        action, _ = policy.head.act(features, rows.get(MASK_KEY), None, True)
        action = torch.addcmul(self._shift, self._ratio, action)
        return action, past if state is None else torch.cat([state, past], 1)


class FunctionTeacher:
    """Is given one observation at a time, as arrays. With `batched = True`, it gets tensors [N, ...]."""

    def __init__(self, function: Any, layout: Layout) -> None:
        self._function, self._layout = function, layout

    def __call__(self, batch: Tensors) -> Tensor:
        layout, valid = self._layout, batch["valid"]
        labels = batch["action"].clone()
        if not valid.any():
            return labels
        frames = {name: each[valid] for name, each in newest_frames(batch, layout).items()}
        masks = {(MASK_KEY,): frames[MASK_KEY]} if layout.mask_source == "observation" else {}
        if getattr(self._function, "batched", False):
            leaves = {part.path: frames[part.field] for part in layout.own_parts}
            actions = tree_map(as_numpy, self._function(_nested(leaves | masks)))
        else:
            arrays = {part.path: read_part(frames, part) for part in layout.own_parts}
            arrays |= tree_map(as_numpy, masks)
            each_one = [
                self._function(_nested({path: each[row] for path, each in arrays.items()}))
                for row in range(int(valid.sum()))
            ]
            actions = layout.actions.nested(
                [np.array([pick(each, part.path) for each in each_one]) for part in layout.actions.parts]
            )
        rows, sizes = layout.actions.encode(actions), np.array(layout.actions.choice_sizes)
        fits = rows.shape == labels[valid].shape and np.isfinite(rows).all()
        if not (fits and ((rows[:, : len(sizes)] >= 0) & (rows[:, : len(sizes)] < sizes)).all()):
            raise SettingsError("the teacher gave an action that is not of the env's space")
        labels[valid] = torch.from_numpy(rows).to(labels)
        return labels


def _scales(actions: ActionLayout) -> np.ndarray:
    """The centre and the radius [2, size] of each element of an action row. A choice has 0 and 1."""
    choices = np.array([[0], [1]]).repeat(len(actions.choice_sizes), 1)
    return np.hstack([choices, *(np.stack(part.bounds[:2]) for part in actions.parts if not part.sizes)])


def newest_frames(batch: Tensors, layout: Layout) -> Tensors:
    """The observations and masks, without the student's history."""
    return {
        name: batch[name][:, :, -1] if layout.history > 1 and name != MASK_KEY else batch[name]
        for name in layout.fields
    }


def _nested(leaves: dict[tuple[Any, ...], Any]) -> Any:
    """From each leaf's path to the dicts and tuples that hold them."""
    if () in leaves:
        return leaves[()]
    keys = dict.fromkeys(path[0] for path in leaves)
    children = {
        key: _nested({path[1:]: each for path, each in leaves.items() if path[0] == key}) for key in keys
    }
    return tuple(children.values()) if list(keys) == list(range(len(keys))) else children
