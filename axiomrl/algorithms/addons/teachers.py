"""What `--teacher` names, as something that labels trajectories with its own actions."""

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from axiomrl.algorithms.addons.column_memory import ColumnMemory
from axiomrl.config.settings import Config
from axiomrl.config.types import is_run_teacher
from axiomrl.envs.spaces.actions import ActionLayout
from axiomrl.envs.spaces.layout import Layout, read_part
from axiomrl.envs.spaces.nests import as_numpy, nested, pick
from axiomrl.envs.spaces.observations import LAST_REWARD, MASK_KEY, TASK, ObservationPart
from axiomrl.envs.spaces.selection import WHOLE, is_below
from axiomrl.errors import SettingsError
from axiomrl.models.carry import carried_by, carry_fields
from axiomrl.models.keys import parts_named
from axiomrl.models.policy import Decision, Policy, Tensors
from axiomrl.usercode.importing import import_object

# From trajectories [T + 1, B, ...] to action rows [T + 1, B, size], in the policy's units.
Teacher = Callable[[Tensors], Tensor]
TEACHERS_GROUP = "teacher"  # as Isaac Lab and rsl_rl name it
OF_THE_TASK = ("env", "env_kwargs", "tasks", "wrappers")
IS_LABELLING = ContextVar("whether a function that teaches is being called", default=False)


def teacher_of(settings: Config, layout: Layout, device: torch.device | str = "cpu") -> Teacher:
    """The teacher for a student with that layout. Raises SettingsError if it cannot teach that student."""
    path = settings.teacher or ""
    # Imported as a user's algorithm would, since runs are a layer above this one.
    load, act = import_object("axiomrl:load"), import_object("axiomrl:Agent").act
    if ":" not in path or is_run_teacher(path):
        policy = load(path, **settings.consent()).policy
    elif getattr(function := import_object(path), "__func__", None) is act:
        policy = deepcopy(function.__self__.policy)
    else:
        return FunctionTeacher(function, layout)
    return RunTeacher(policy.to(device), layout, settings)


def _parts_shown(policy: Policy, layout: Layout, settings: Config) -> dict[ObservationPart, ObservationPart]:
    """For each part that a teacher reads, the part of the student's env that holds the same.

    That is the one that `--teacher-keys` names, or a `teacher` group that is new, or else its namesake.
    Raises SettingsError if another part could be meant as well.
    """
    here = {part.key or WHOLE: part for part in layout.stacked(1).observations}
    if layout.tasks and layout.tasks == policy.layout.tasks:
        here.setdefault(TASK, layout.task_part)
    read = {source.part.key or WHOLE: source.part.stacked(1) for source in policy.observed_inputs}
    known = {part.key or WHOLE for part in policy.layout.observations}
    keys = settings.teacher_keys
    if not keys and len(_groups(read)) == 1 and TEACHERS_GROUP in _groups(here) - _groups(known):
        keys = {_groups(read).pop(): TEACHERS_GROUP}
    for key in (key for key in keys if not any(is_below(name, key) for name in read)):
        raise SettingsError(f"--teacher-keys: the teacher reads {', '.join(read)}, and no {key!r}")
    # In another task, what the student may not see could be what the teacher saw.
    is_same_task = all(
        getattr(policy.settings, name, None) == getattr(settings, name) for name in OF_THE_TASK
    )
    hidden = (
        []
        if is_same_task
        else [part.key for part in parts_named(layout, settings.critic_keys, "critic_keys")]
    )
    shown = {}
    for name, part in read.items():
        source = next((f"{keys[key]}{name[len(key) :]}" for key in keys if is_below(name, key)), name)
        fitting = [key for key, own in here.items() if own.can_stand_for(part)]
        rivals = [key for key in fitting if key not in read and (key not in known or key in hidden)]
        example = next(iter(rivals + fitting), "")
        advice = f"""; name the key to give it, as in --teacher-keys '{{"{name}": "{example}"}}'"""
        if source not in fitting:
            raise SettingsError(
                f"the teacher needs {part.field} of the shape {part.frame}, which this env does not give"
                + advice * bool(fitting)
            )
        if rivals and not keys:
            raise SettingsError(
                f"the teacher was trained on {name}, which here may be {' or '.join([name, *rivals])}{advice}"
            )
        shown[part] = here[source]
    return shown


def _groups(keys: Iterable[str]) -> set[str]:
    return {key.partition(".")[0] for key in keys}


def _stored_like(values: Tensor, other: Tensor | None) -> Tensor:
    """Only one of a teacher and its student may keep a part as integers."""
    return values if other is None else values.to(other.dtype)


class RunTeacher:
    """A trained policy, which acts greedily. It remembers each column's episode, if it has a memory."""

    def __init__(self, policy: Policy, layout: Layout, settings: Config | None = None) -> None:
        shown = _parts_shown(policy, layout, settings or Config())
        if policy.layout.actions != layout.actions:
            raise SettingsError("the teacher's actions differ from this env's")
        self._policy = policy
        self._layout = layout
        self._fields = {MASK_KEY: MASK_KEY} if layout.mask_source else {}  # the student's, by the teacher's
        for part, source in shown.items():
            pairs = zip(part.with_remainders, source.with_remainders, strict=False)
            self._fields |= {stored.field: given.field for stored, given in pairs}
        # A student's rows need not have the last reward, so the teacher carries that too.
        carried = policy.carried | ({LAST_REWARD: ((), "float32")} if policy.layout.last_action else {})
        self._memory = ColumnMemory(carry_fields(carried, policy.layout), next(policy.parameters()))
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
        frames = newest_frames(batch, self._layout)
        rows |= {name: _stored_like(frames[source], rows.get(name)) for name, source in self._fields.items()}
        if self._memory.fields:
            rows |= {name: batch[name] for name in ("reward", "action")}
            actions = torch.cat([self._memory.follow(self._watch, rows, batch)[0], batch["action"][-1:]])
        else:
            actions = self._act({name: values.flatten(0, 1) for name, values in rows.items()})[0].unflatten(
                0, shape
            )
        return torch.addcmul(self._shift, self._ratio, actions)

    def _watch(self, rows: Tensors) -> tuple[Tensor, Tensor, Tensors]:
        """Returns the student's action, which the teacher remembers as its last; its own; and its carry."""
        label, _, state = self._act(rows)
        taken = (rows["action"] - self._shift) / self._ratio.where(self._ratio != 0, 1)
        return taken, label, carried_by(state) | {LAST_REWARD: rows["reward"]}

    def _act(self, rows: Tensors) -> Decision:
        return self._policy.act(rows, None, True)


class FunctionTeacher:
    """Is given one observation at a time, as arrays. With `batched = True`, it gets tensors [N, ...]."""

    def __init__(self, function: Any, layout: Layout) -> None:
        self._function, self._layout = function, layout

    def _ask(self, observation: Any) -> Any:
        token = IS_LABELLING.set(True)
        try:
            return self._function(observation)
        finally:
            IS_LABELLING.reset(token)

    def __call__(self, batch: Tensors) -> Tensor:
        layout, valid = self._layout, batch["valid"]
        labels = batch["action"].clone()
        if not valid.any():
            return labels
        frames = {name: values[valid] for name, values in newest_frames(batch, layout).items()}
        masks = {(MASK_KEY,): frames[MASK_KEY]} if layout.mask_source == "observation" else {}
        if getattr(self._function, "batched", False):
            leaves = {part.path: frames[part.field] for part in layout.own_parts}
            actions = tree_map(as_numpy, self._ask(nested(leaves | masks)))
        else:
            arrays = {part.path: read_part(frames, part) for part in layout.own_parts}
            arrays |= tree_map(as_numpy, masks)
            chosen = [
                self._ask(nested({path: values[row] for path, values in arrays.items()}))
                for row in range(int(valid.sum()))
            ]
            actions = layout.actions.nested(
                [np.array([pick(action, part.path) for action in chosen]) for part in layout.actions.parts]
            )
        rows, sizes = layout.actions.encode(actions), np.array(layout.actions.choice_sizes)
        fits = rows.shape == labels[valid].shape and np.isfinite(rows).all()
        if not (fits and ((rows[:, : len(sizes)] >= 0) & (rows[:, : len(sizes)] < sizes)).all()):
            raise SettingsError("the teacher gave an action that is not of the env's space")
        if layout.mask_source and layout.actions.forbidden(rows, as_numpy(frames[MASK_KEY])).any():
            raise SettingsError("the teacher gave an action that the env's mask forbids")
        labels[valid] = torch.from_numpy(rows).to(labels)
        return labels


def _scales(actions: ActionLayout) -> np.ndarray:
    """The centre and the radius [2, size] of each element of an action row. A choice has 0 and 1."""
    choices = np.array([[0], [1]]).repeat(len(actions.choice_sizes), 1)
    return np.hstack([choices, *(np.stack(part.bounds[:2]) for part in actions.parts if not part.sizes)])


def newest_frames(batch: Tensors, layout: Layout) -> Tensors:
    """The observations and masks, without the student's history."""
    return {
        name: batch[name][:, :, -1] if layout.history > 1 and name not in (MASK_KEY, TASK) else batch[name]
        for name in layout.fields
    }
