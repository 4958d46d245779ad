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
from axiomrl.envs.spaces.layout import Layout, read_part
from axiomrl.envs.spaces.nests import as_numpy, pick
from axiomrl.envs.spaces.observations import MASK_KEY
from axiomrl.errors import SettingsError
from axiomrl.models.carry import Memory, carry_fields
from axiomrl.models.policy import Decision, Policy, Tensors
from axiomrl.shared.slots import acted_rows
from axiomrl.usercode.importing import import_object

# From trajectories [T + 1, B, ...] to action rows [T + 1, B, size], in the policy's units.
Teacher = Callable[[Tensors], Tensor]


def teacher_of(settings: Config, layout: Layout, device: torch.device | str = "cpu") -> Teacher:
    """The teacher for a student with that layout. Raises SettingsError if it cannot teach that student."""
    path = settings.teacher or ""
    if ":" in path and not Path(path).exists():
        return FunctionTeacher(import_object(path), layout)
    load = import_object("axiomrl:load")  # as a user's algorithm would, since runs are a layer above this one
    return RunTeacher(load(path, **settings.consent()).policy.to(device), layout)


class RunTeacher:
    """A trained policy, which acts greedily. It remembers each column's episode, if it has a memory."""

    def __init__(self, policy: Policy, layout: Layout) -> None:
        seen = [source.part for source in policy.actor_inputs]
        for part in seen:
            if part.stacked(1) not in layout.stacked(1).observations:
                raise SettingsError(
                    f"the teacher needs {part.field} of the shape {part.frame}, which this env does not give"
                )
        if policy.layout.actions != layout.actions:
            raise SettingsError("the teacher's actions differ from this env's")
        self._policy = policy
        self._layout = layout
        self._seen = [stored.field for part in seen for stored in part.with_remainders] + [MASK_KEY]
        self._seats: dict[int, int] = {}  # the place in its memory of each column that it has met
        self._memory = Memory(carry_fields(policy.carried, policy.layout), 0, next(policy.parameters()))
        # Equal spaces may be scaled differently, as an int16's was up to format 4.
        (centre, radius), (own_centre, own_radius) = (_scales(own.actions) for own in (policy.layout, layout))
        conversion = np.stack([centre - own_centre, radius]) / np.where(own_radius, own_radius, 1)
        self._shift, self._ratio = next(policy.parameters()).new_tensor(conversion)

    @torch.no_grad()
    def __call__(self, batch: Tensors) -> Tensor:
        shape, device = batch["final"].shape, batch["final"].device
        # What only its critic sees may be missing here.
        blank = self._policy.layout.stacked(1).empty_rows(1)
        rows = {
            name: torch.from_numpy(row).to(device).expand(*shape, *row.shape[1:])
            for name, row in blank.items()
        }
        rows |= {
            name: values for name, values in newest_frames(batch, self._layout).items() if name in self._seen
        }
        if self._memory.arrays:
            actions = self._act_in_turn(rows, batch)
        else:
            actions = self._act({name: values.flatten(0, 1) for name, values in rows.items()})[0].unflatten(
                0, shape
            )
        return torch.addcmul(self._shift, self._ratio, actions)

    def _act_in_turn(self, rows: Tensors, batch: Tensors) -> Tensor:
        """Goes through the rows that were acted on. A column may come again later in the same batch."""
        rows |= {"final": batch["final"], "episode_start": batch["episode_start"]}
        actions, acted = batch["action"].clone(), acted_rows(batch)
        seats = [self._seats.setdefault(column, len(self._seats)) for column in batch["column"][0].tolist()]
        self._memory.grow(len(self._seats))
        waiting = list(range(len(seats)))
        while waiting:
            places = list(
                {seats[place]: place for place in reversed(waiting)}.values()
            )  # each seat's earliest
            waiting = sorted(set(waiting) - set(places))
            own_seats = torch.where(
                acted[:, places], torch.tensor([seats[at] for at in places]).to(acted.device), -1
            )
            own = {name: values[:, places] for name, values in rows.items()}
            for time, row_seats in enumerate(own_seats):
                row = {name: values[time] for name, values in own.items()}
                actions[time, places] = self._memory.step(self._act, row, row_seats)[0]
        return actions

    def _act(self, rows: Tensors) -> Decision:
        return self._policy.act(rows, None, True)


class FunctionTeacher:
    """Is given one observation at a time, as arrays. With `batched = True`, it gets tensors [N, ...]."""

    def __init__(self, function: Any, layout: Layout) -> None:
        self._function, self._layout = function, layout

    def __call__(self, batch: Tensors) -> Tensor:
        layout, valid = self._layout, batch["valid"]
        labels = batch["action"].clone()
        if not valid.any():
            return labels
        frames = {name: values[valid] for name, values in newest_frames(batch, layout).items()}
        masks = {(MASK_KEY,): frames[MASK_KEY]} if layout.mask_source == "observation" else {}
        if getattr(self._function, "batched", False):
            leaves = {part.path: frames[part.field] for part in layout.own_parts}
            actions = tree_map(as_numpy, self._function(_nested(leaves | masks)))
        else:
            arrays = {part.path: read_part(frames, part) for part in layout.own_parts}
            arrays |= tree_map(as_numpy, masks)
            chosen = [
                self._function(_nested({path: values[row] for path, values in arrays.items()}))
                for row in range(int(valid.sum()))
            ]
            actions = layout.actions.nested(
                [np.array([pick(action, part.path) for action in chosen]) for part in layout.actions.parts]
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
    """Builds the dicts and tuples that hold these leaves, which are given by their paths."""
    if () in leaves:
        return leaves[()]
    keys = dict.fromkeys(path[0] for path in leaves)
    children = {
        key: _nested({path[1:]: leaf for path, leaf in leaves.items() if path[0] == key}) for key in keys
    }
    return tuple(children.values()) if list(keys) == list(range(len(keys))) else children
