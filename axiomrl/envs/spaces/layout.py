"""All that a policy must know of an env, as plain data that a checkpoint can hold."""

import math
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from axiomrl.envs.spaces.actions import ActionLayout
from axiomrl.envs.spaces.nests import as_numpy, pick, under_key
from axiomrl.envs.spaces.observations import (
    LAST_ACTION,
    MASK_KEY,
    TASK,
    ObservationPart,
    observation_parts,
    restored,
    write_remainders,
)
from axiomrl.envs.spaces.selection import GLOBAL_STATE, Selection
from axiomrl.errors import EnvError

LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
FEW_FLOATS = 512  # with no more, a look at their bytes takes less time than any arithmetic in NumPy
_TOP_BYTES = slice(3 if sys.byteorder == "little" else 0, None, 4)  # of each float32
Arrays = dict[str, np.ndarray]
Fields = dict[str, tuple[tuple[int, ...], str]]  # name: (shape of one row, dtype)


class BadValueError(ValueError):
    """An env returned NaN, infinity, or a discrete value outside its space."""


@dataclass(frozen=True)
class Layout:
    """An env's spaces as flat arrays: how an observation is written to them, and which values are valid."""

    observations: tuple[ObservationPart, ...]
    actions: ActionLayout
    mask_source: Literal["observation", "info"] | None = None
    agents: int = field(default=1, compare=False)  # of an env, that share its policy
    is_alone: bool = field(default=True, compare=False)  # whether that is the env's only policy
    mask_key: str = field(default=MASK_KEY, compare=False)  # nested as outer.inner; empty to look for none
    last_action: bool = field(default=False, compare=False)  # whether rows have `last_action_part`
    tasks: tuple[str, ...] = field(default=(), compare=False)  # the names of --tasks, by their numbers

    @classmethod
    def of(
        cls,
        observations: spaces.Space,
        actions: spaces.Space,
        first_info: Mapping[str, Any],
        mask_key: str = MASK_KEY,
        selection: Selection | None = None,
    ) -> "Layout":
        """`first_info` is the info of a reset, which tells whether masks come in the info."""
        uses = selection.uses(observations) if selection else None
        layout = cls(observation_parts(observations, uses=uses), ActionLayout.of(actions), mask_key=mask_key)
        if not (mask_key and layout.actions.choice_sizes):
            return layout
        if layout.mask_in(observations) is not None:
            return replace(layout, mask_source="observation")
        is_in_info = (
            MASK_KEY in first_info or mask_key in first_info or layout.mask_in(first_info) is not None
        )
        return replace(layout, mask_source="info") if is_in_info else layout

    def mask_in(self, holder: Any) -> Any:
        """The mask in an observation or an info, or None. A dataset has it under the usual key."""
        if self.mask_key != MASK_KEY and (mask := under_key(holder, self.mask_key)) is not None:
            return mask
        return holder.get(MASK_KEY) if hasattr(holder, "get") else None

    @cached_property
    def task_part(self) -> ObservationPart:
        """The number of a row's task, as a network can read it. It has no history."""
        return ObservationPart((), "choices", (), "int64", sizes=(len(self.tasks),), starts=(0,), root=TASK)

    @cached_property
    def stored_parts(self) -> tuple[ObservationPart, ...]:
        """The observation's parts, each followed by its remainders, and the task if there are any."""
        parts = tuple(stored for part in self.observations for stored in part.with_remainders)
        return (*parts, self.task_part) if self.tasks else parts

    @cached_property
    def last_action_part(self) -> ObservationPart:
        """The last reward, then a 1, then the last action. At an episode's start it is all zeros."""
        return ObservationPart((), "vector", (2 + self.actions.size,), "float32", root=LAST_ACTION)

    @cached_property
    def fields(self) -> Fields:
        """The arrays that an observation is written to."""
        fields = {part.field: (part.shape, part.dtype) for part in self.stored_parts}
        if self.last_action:
            fields[LAST_ACTION] = (self.last_action_part.shape, "float32")
        if self.mask_source:
            fields[MASK_KEY] = ((sum(self.actions.choice_sizes),), "bool")
        return fields

    def empty_rows(self, count: int) -> Arrays:
        """Rows whose values lie in their spaces, and whose masks allow everything."""
        rows = {part.field: part.blank[None].repeat(count, 0) for part in self.stored_parts}
        return rows | {
            name: np.full((count, *shape), name == MASK_KEY, dtype)
            for name, (shape, dtype) in self.fields.items()
            if name not in rows
        }

    @property
    def history(self) -> int:
        return self.observations[0].history

    def stacked(self, history: int, last_action: bool = False) -> "Layout":
        """This layout with so many frames of each part. With just 1, its rows are as the env gives them."""
        parts = tuple(part.stacked(history) for part in self.observations)
        return replace(self, observations=parts, last_action=last_action)

    @property
    def has_images(self) -> bool:
        """Whether the network reads an image, or a grid of ids."""
        return any(part.is_spatial for part in self.read_parts)

    @cached_property
    def read_parts(self) -> tuple[ObservationPart, ...]:
        """The parts that the network reads. Others are stored only for a teacher or for hindsight."""
        return tuple(part for part in self.observations if part.is_read)

    @cached_property
    def own_parts(self) -> tuple[ObservationPart, ...]:
        return tuple(part for part in self.observations if part.root != GLOBAL_STATE)

    @cached_property
    def global_parts(self) -> tuple[ObservationPart, ...]:
        """The parts that only a central critic sees."""
        return self.observations[len(self.own_parts) :]

    def random_actions(self, rows: Arrays, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draws `count` action rows, uniformly among the options that the masks allow."""
        sizes = self.actions.choice_sizes
        scores = (1 + rng.random((count, sum(sizes)))) * rows.get(MASK_KEY, 1)
        chosen = [options.argmax(1) for options in np.split(scores, np.cumsum(sizes, dtype=int), 1)[:-1]]
        return np.column_stack([*chosen, rng.uniform(-1, 1, (count, self.actions.continuous_size))])

    def write(self, rows: Arrays, where: int | slice, observation: Any, info: Mapping[str, Any]) -> None:
        """Copies one observation to an index of `rows`, or a batched one to a slice, with its mask."""
        self.write_observation(rows, where, observation)
        if self.mask_source == "info":
            self.write_mask(rows, where, self.mask_in(info))
        elif MASK_KEY in info and not self.mask_source:
            self.refuse_late_mask()

    def write_observation(self, rows: Arrays, where: int | slice, observation: Any) -> None:
        """Does `write`, but leaves a mask that comes in the info as it is."""
        for part in self.own_parts:
            write_part(rows, where, part, pick(observation, part.path))
        if self.mask_source == "observation":
            if (mask := self.mask_in(observation)) is None:
                raise KeyError(self.mask_key)
            self.write_mask(rows, where, mask)

    def refuse_late_mask(self) -> None:
        """Refuses a mask in the info of a step, where there was none at the start."""
        if self.actions.choice_sizes and self.mask_key:
            raise EnvError(f'step() gives info["{MASK_KEY}"], which is used only if reset() gives one too')

    def write_mask(self, rows: Arrays, where: int | slice, mask: Any) -> None:
        """`mask` has a flag per option, flat or nested as the action space is. None allows all."""
        target = rows[MASK_KEY][where]
        if mask is None:
            target[...] = True
            return
        flags = _flatten(mask, self.actions.nest, target.shape[:-1])
        if flags.shape != target.shape:
            raise ValueError(
                f"{MASK_KEY} has {flags.shape[-1]} flags, but the action space has {target.shape[-1]} options"
            )
        target[...] = flags
        if flags.dtype != bool and (wrong := flags != target).any():
            raise EnvError(
                f"{MASK_KEY} holds {flags[wrong][0]}, but must be 1 where an option is legal, else 0"
            )

    def bad_values(self, rows: Mapping[str, Any], reward: Any) -> dict[int, Exception]:
        """The error of each row [N, ...] with a value that no network may see. Rows may be tensors.

        A sum is the cheapest thing that NaN spoils, so the values are searched only if that is not finite.
        """
        found: dict[int, Exception] = {}
        if not abs(sum(reward) if isinstance(reward, list) else float(reward.sum())) < LARGEST_FLOAT32:
            with np.errstate(over="ignore"):
                found |= _spoiled_columns("the reward", np.asarray(as_numpy(reward), np.float32))
        for name in self._float_fields:
            values = rows[name]
            if not (surely_finite(values) if type(values) is np.ndarray else math.isfinite(values.sum())):
                found |= _spoiled_columns(name, as_numpy(values))
        for name, first, beyond in self._choice_ranges:
            values = as_numpy(rows[name]).reshape(-1, len(first))
            for column, element in zip(*np.nonzero((values < first) | (values >= beyond)), strict=True):
                found[int(column)] = BadValueError(
                    f"{values[column, element]}, which is outside its space, in {name}"
                )
        return found

    @cached_property
    def plain_field(self) -> str:
        """The field of an observation that is one array and has no mask. Any other has none: ""."""
        first = self.observations[0]
        return "" if first.path or self.mask_source or first.remainders > 1 else first.field

    @cached_property
    def _float_fields(self) -> list[str]:
        return [part.field for part in self.observations if part.dtype == "float32"]

    @cached_property
    def _choice_ranges(self) -> list[tuple[str, np.ndarray, np.ndarray]]:
        ranges = []
        for part in self.observations:
            if part.sizes:
                ranges.append((part.field, np.array(part.starts), np.add(part.starts, part.sizes)))
            elif part.id_range:
                first = np.full(math.prod(part.shape), part.id_range[0], np.int32)
                ranges.append((part.field, first, np.full_like(first, part.id_range[1] + 1)))
        return ranges


def surely_finite(values: np.ndarray) -> bool:
    """False if there is NaN or infinity, and perhaps for huge values."""
    if values.size > FEW_FLOATS or values.itemsize != 4:
        return math.isfinite(np.vdot(values, values))
    tops = values.tobytes()[_TOP_BYTES]  # the sign, and all but one of the exponent's bits
    return 0x7F not in tops and 0xFF not in tops


def write_part(rows: Arrays, where: int | slice, part: ObservationPart, value: Any, name: str = "") -> None:
    """Copies a part's value, with its remainders, to an index or a slice. Messages call it by `name`."""
    values = _write_checked(rows[part.field], where, value, name or part.field)
    if part.remainders:
        rounded, *remainders = (rows[stored.field][where, ...] for stored in part.with_remainders)
        with np.errstate(invalid="ignore"):  # infinity is reported later, by name
            write_remainders(values, rounded, remainders)


def read_part(rows: Mapping[str, Any], part: ObservationPart) -> np.ndarray:
    """Undoes `write_part`, for arrays or tensors: a part with remainders gets the env's own dtype back."""
    rounded, *remainders = (as_numpy(rows[stored.field]) for stored in part.with_remainders)
    return restored(rounded, remainders, part.wide_dtype) if remainders else rounded


def _write_checked(rows: np.ndarray, where: Any, value: Any, name: str) -> np.ndarray:
    """`rows[where] = value`, which is refused where NumPy would broadcast or cast in silence.

    Returns the value in the shape that was written, and in its own dtype.
    """
    values, shape = np.asarray(as_numpy(value)), rows[where].shape
    if values.shape != shape:
        if [size for size in values.shape if size != 1] != [size for size in shape if size != 1]:
            problem = f"{name} has the shape {values.shape}, but its space has {shape}"
            if not _broadcasts(values, shape):
                raise ValueError(problem)  # which a rebuild may mend
            raise EnvError(problem)
        values = values.reshape(shape)
    if values.dtype == object:  # as a row of a table of mixed columns is
        values = np.array(values.tolist())
    if values.dtype.kind == "f" and rows.dtype.kind != "f" and not np.isfinite(values).all():
        raise BadValueError(f"NaN or infinity in {name}")
    if values.dtype.kind in "biuf":
        rows[where] = values
        is_exact = rows.dtype.kind == "f" or values.dtype == rows.dtype or (rows[where] == values).all()
        if is_exact:
            return values
    raise EnvError(
        f"{name} has the dtype {values.dtype}, and values that its space's {rows.dtype} cannot hold"
    )


def _broadcasts(values: np.ndarray, shape: tuple[int, ...]) -> bool:
    return all(size in (1, wanted) for size, wanted in zip(values.shape[::-1], shape[::-1], strict=False))


def _spoiled_columns(name: str, array: np.ndarray) -> dict[int, Exception]:
    return {
        column: BadValueError(f"{'NaN' if np.isnan(array[column]).any() else 'infinity'} in {name}")
        for column in np.nonzero(~np.isfinite(array))[0].tolist()
    }


def mask_pieces(mask: Any, nest: Any, is_batched: bool = True) -> Iterator[Any]:
    """The arrays in a mask that is nested as the action space is, in the order of the options."""
    if isinstance(mask, Mapping):
        if not isinstance(nest, Mapping):
            raise EnvError(
                f"{MASK_KEY} is a dict of {', '.join(map(str, mask))}, but the action space is no Dict"
            )
        pieces = [(mask.get(key), child) for key, child in nest.items()]
    elif _lists_pieces(mask, is_batched):
        pieces = list(zip(mask, nest if isinstance(nest, list | tuple) else [None] * len(mask), strict=False))
    else:
        yield from [] if mask is None else [mask]
        return
    for piece, child in pieces:
        yield from mask_pieces(piece, child, is_batched)


def _lists_pieces(mask: Any, is_batched: bool) -> bool:
    """A list of a batch has an entry for each env, unless their lengths differ."""
    if not isinstance(mask, list) or not mask:
        return isinstance(mask, tuple)
    return len({np.shape(entry) for entry in mask}) > 1 if is_batched else not np.isscalar(mask[0])


def _flatten(mask: Any, nest: Any, batch_shape: tuple[int, ...]) -> np.ndarray:
    pieces = [np.asarray(as_numpy(piece)) for piece in mask_pieces(mask, nest, bool(batch_shape))]
    flat = [
        _stacked(piece, nest) if piece.dtype == object else piece.reshape(*batch_shape, -1)
        for piece in pieces
    ]
    return flat[0] if len(flat) == 1 else np.concatenate(flat, axis=-1)


def _stacked(masks: np.ndarray, nest: Any) -> np.ndarray:
    """One mask or None for each env, which is how a vector env batches infos that are not arrays."""
    width = next(_flatten(mask, nest, ()).size for mask in masks if mask is not None)
    return np.stack([np.ones(width) if mask is None else _flatten(mask, nest, ()) for mask in masks])
