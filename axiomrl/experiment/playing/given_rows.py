"""Checks the observations that a user gives an agent, and lays them out as rows."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from axiomrl.config.tasks import task_number
from axiomrl.envs.spaces.layout import Arrays, Layout, write_part
from axiomrl.envs.spaces.nests import as_numpy, pick
from axiomrl.envs.spaces.observations import LAST_REWARD, MASK_KEY, TASK, ObservationPart
from axiomrl.envs.spaces.selection import GLOBAL_STATE
from axiomrl.errors import EnvError
from axiomrl.models.keys import entity_sets
from axiomrl.models.policy import Policy, Tensors


class Given(NamedTuple):
    """Single frames [rows, ...], and the layout that they have, with as many slots as they have."""

    frames: Tensors
    layout: Layout
    rows: int
    is_batch: bool


def read_observation(policy: Policy, observation: Any, needs_critic: bool, global_state: Any = None) -> Given:
    """Reads one observation, or a batch. What only the critic sees may be left out, unless it is needed."""
    found = {}
    for part in policy.layout.read_parts:
        try:
            values = _picked(global_state if part.root == GLOBAL_STATE else observation, part.path)
        except (KeyError, IndexError, TypeError):
            values = None
        if values is not None:
            found[part] = np.asarray(as_numpy(values))
        elif needs_critic or part not in policy.critic_only:
            raise ValueError(f"{part.field} is missing")
    first = next(iter(found))
    batch = found[first].shape[:1] if found[first].ndim == len(first.frame) + 1 else ()
    layout = _with_given_slots(policy, found, len(batch))
    of_frames, count = layout.stacked(1), batch[0] if batch else 1
    if not count:
        raise ValueError("the batch has no rows")
    rows = {part.field: part.blank[None].repeat(count, 0) for part in of_frames.stored_parts}
    for trained, part in zip(policy.layout.observations, of_frames.observations, strict=True):
        if trained in found:
            _write(rows, part, found[trained], batch)
    finite = {name: np.nan_to_num(values, nan=np.nan) for name, values in rows.items()}  # clips infinity
    for error in of_frames.bad_values(finite, []).values():
        raise ValueError(f"the policy cannot take {error}")
    return Given(
        {name: torch.from_numpy(values) for name, values in rows.items()}, layout, count, bool(batch)
    )


def with_mask(given: Given, observation: Any, mask: Any) -> Given:
    """Adds that mask to the frames, or else the observation's own."""
    if mask is None and given.layout.mask_source == "observation":
        with suppress(KeyError):
            mask = _picked(observation, tuple(given.layout.mask_key.split(".")))
    if mask is None:
        if given.layout.mask_source:
            raise ValueError(
                f"this policy was trained with the mask in its env's {given.layout.mask_source}, so give it "
                "as mask=. A mask of all ones allows every option."
            )
        return given
    flags = np.ones((given.rows, sum(given.layout.actions.choice_sizes)), bool)
    given.layout.write_mask({MASK_KEY: flags}, slice(None) if given.is_batch else 0, mask)
    return given._replace(frames=given.frames | {MASK_KEY: torch.from_numpy(flags)})


def last_rewards(reward: Any, begins: torch.Tensor) -> Tensors:
    """The field of the rewards that came with some rows. A row that `begins` an episode has none."""
    if reward is None and not begins.all():
        raise ValueError(
            "this policy was trained with --last-action, so give it the reward of the last step as reward=. "
            "If this observation begins an episode, call reset() first."
        )
    values = np.zeros(len(begins)) if reward is None else np.ravel(as_numpy(reward))
    if len(values) != len(begins) or values.dtype.kind not in "biuf":
        raise ValueError(f"reward must have a number for each of the {len(begins)} rows, not {reward!r}")
    rewards = torch.from_numpy(values.astype(np.float32))
    if not (rewards.isfinite() | begins).all():
        raise ValueError("the policy cannot take NaN or infinity in the reward")
    return {LAST_REWARD: rewards}


def with_task(given: Given, task: Any, is_needed: bool) -> Given:
    """Adds the number of the task to the frames, from one name or from a name for each row."""
    known = given.layout.tasks
    if task is None:
        if known and is_needed:
            raise ValueError(f"name the task with task=, here or in `load`; it is one of {', '.join(known)}")
        return given
    names = np.ravel(task).tolist()
    if len(names) not in (1, given.rows):
        raise ValueError(f"task must be one name, or one for each of the {given.rows} rows, not {len(names)}")
    numbers = torch.tensor([task_number(known, name) for name in names]).expand(given.rows)
    return given._replace(frames=given.frames | {TASK: numbers})


def _picked(observation: Any, path: tuple[Any, ...]) -> Any:
    """A batch of dicts may also be a list of them."""
    if (
        path
        and isinstance(path[0], str)
        and isinstance(observation, list)
        and isinstance(observation[0], Mapping)
    ):
        return np.stack([as_numpy(pick(entry, path)) for entry in observation])
    return pick(observation, path)


def _with_given_slots(policy: Policy, found: dict[ObservationPart, np.ndarray], axis: int) -> Layout:
    slots = {
        part: found[entity_set.entities].shape[axis]
        for entity_set in entity_sets(policy.layout, policy.settings)
        if entity_set.entities in found and found[entity_set.entities].ndim == axis + 2
        for part in entity_set
    }
    parts = (part.with_slots(slots[part]) if part in slots else part for part in policy.layout.observations)
    return replace(policy.layout, observations=tuple(parts)) if slots else policy.layout


def _write(rows: Arrays, part: ObservationPart, values: np.ndarray, batch: tuple[int, ...]) -> None:
    if values.shape != (shape := (*batch, *part.shape)):
        raise ValueError(f"{part.field} must have the shape {shape}, not {values.shape}")
    try:
        write_part(rows, slice(None), part, values.reshape(rows[part.field].shape))
    except EnvError as error:
        raise ValueError(str(error)) from None
    for remainder in part.with_remainders[1:]:
        rows[remainder.field][np.isinf(rows[part.field])] = 0
