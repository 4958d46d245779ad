"""An observation space as a list of arrays of fixed shape.

The pipeline is float32 from end to end. So a part of float64 or of large integers is stored as its nearest
float32 and one or two remainders: further float32 arrays, which add up to what the rounding dropped. One
gives 14 digits, and two hold any int64 exactly.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from axiomrl.envs.spaces.nests import CHOICE_SPACES, KeyPath, choices, leaves, spell, unsupported
from axiomrl.envs.spaces.selection import GLOBAL_STATE, Use, Uses, key_of
from axiomrl.errors import SettingsError

MASK_KEY = "action_mask"
SMALLEST_IMAGE_SIDE, SMALLEST_GRID_SIDE = 8, 3
MOST_IDS = 2**24  # Above it, bounds are only those of a dtype. An export's float32 state holds any such id.
FLOAT32_BITS, MOST_REMAINDERS = 24, 2
LARGEST_READING = 2**62  # beyond it, a number stands for "none"
LAST_REWARD = "last_reward"  # the field in which an env gives the reward that came with its observation
LAST_ACTION = "last action"  # the field from which a network reads that reward and the action before it
TASK = "task"  # the field that holds the number of a row's task
LOW_BITS = 2**32  # float64 holds an int64's high half exactly, and its low half, but not the whole


@dataclass(frozen=True)
class ObservationPart:
    """One leaf of the space, stored with the env's own shape and values."""

    path: KeyPath
    kind: Literal["vector", "image", "choices", "ids"]
    shape: tuple[int, ...]
    dtype: str
    scale: float | None = None  # of an image with finite bounds: the largest magnitude
    sizes: tuple[int, ...] = ()  # of choices, for each element
    starts: tuple[int, ...] = ()
    root: str = "observation"  # or GLOBAL_STATE, or TASK
    is_flags: bool = dataclasses.field(default=False, compare=False)  # its values are 0 and 1 alone
    history: int = 1  # above 1, the first axis of `shape` holds so many frames, oldest first
    # So many further arrays keep what float32 drops of the env's `wide_dtype`.
    remainders: int = dataclasses.field(default=0, compare=False)
    wide_dtype: str = dataclasses.field(default="", compare=False)
    id_range: tuple[int, ...] = ()  # of ids: the lowest and the highest
    # Of raw integers: two values that every element may take, between which an export is checked.
    bounds: tuple[int, ...] = dataclasses.field(default=(), compare=False)
    is_read: bool = dataclasses.field(default=True, compare=False)  # by the network

    @property
    def frame(self) -> tuple[int, ...]:
        """The shape that the env gives it."""
        return self.shape[1:] if self.history > 1 else self.shape

    @property
    def is_grid(self) -> bool:
        """Whether it holds ids that have a height and a width."""
        has_axes = self.kind == "ids" and len(self.frame) >= 2
        return has_axes and min(self.frame[axis] for axis in image_axes(self.frame)) >= SMALLEST_GRID_SIDE

    @property
    def is_spatial(self) -> bool:
        """Whether convolutions suit it."""
        return self.kind == "image" or self.is_grid

    @property
    def keeps_integers(self) -> bool:
        """Whether it is stored as it is because --embed-keys or --raw-keys names it."""
        return self.kind == "ids" or (self.kind != "choices" and self.dtype.startswith("int"))

    @property
    def as_floats(self) -> "ObservationPart":
        """This part, but stored as float32 if it holds the integers of --raw-keys."""
        return (
            dataclasses.replace(self, dtype="float32") if self.keeps_integers and not self.id_range else self
        )

    def can_stand_for(self, other: "ObservationPart") -> bool:
        """Whether it holds the same values as the other, under any key and whichever way they are stored."""
        if self.keeps_integers != other.keeps_integers:
            return self.shape == other.shape
        return dataclasses.replace(self, path=other.path) == other

    def stacked(self, history: int) -> "ObservationPart":
        """This part with so many frames. At 1 it is as the env gives it."""
        elements = len(self.sizes) // self.history
        return dataclasses.replace(
            self,
            shape=(history, *self.frame) if history > 1 else self.frame,
            sizes=self.sizes[:elements] * history,
            starts=self.starts[:elements] * history,
            history=history,
        )

    def with_slots(self, slots: int) -> "ObservationPart":
        """This part with another length of the first axis of a frame."""
        return dataclasses.replace(self.stacked(1), shape=(slots, *self.frame[1:])).stacked(self.history)

    @cached_property
    def field(self) -> str:
        """The name of its array in a slot, which is also how messages call it."""
        return spell(self.root, self.path)

    @cached_property
    def with_remainders(self) -> tuple["ObservationPart", ...]:
        """This part, and then a part like it for each of its remainders."""
        roots = (f"remainder {place} of {self.root}" for place in range(1, self.remainders + 1))
        return self, *(dataclasses.replace(self, root=root, remainders=0) for root in roots)

    @property
    def key(self) -> str:
        """The name by which settings call this part."""
        return key_of(
            (self.root, *self.path) if self.root in (GLOBAL_STATE, LAST_ACTION, TASK) else self.path
        )

    @property
    def blank(self) -> np.ndarray:
        """A value that a network can take where there is none."""
        values = self.starts or np.full(self.shape, self.id_range[0] if self.id_range else 0)
        return np.array(values, self.dtype).reshape(self.shape)


def observation_parts(
    space: spaces.Space, depth: int = 1, uses: Uses | None = None
) -> tuple[ObservationPart, ...]:
    """The parts that are stored: all but the dropped ones, text, and action masks down to this depth."""
    parts = []
    for path, leaf in leaves(space):
        use = (uses or {}).get(path, Use.READ)
        if MASK_KEY in path[:depth] or is_text(leaf) or use is Use.DROPPED:
            continue
        if isinstance(leaf, (spaces.Box, *CHOICE_SPACES)):
            parts.append(_part_for(use, path, leaf))
        elif use is not Use.STORED:
            raise unsupported("observation", path, leaf)
    if not any(part.is_read for part in parts):
        raise SettingsError(f"the observation space {space} has no numeric part to learn from")
    return tuple(parts)


def text_parts(space: spaces.Space) -> list[str]:
    """The names of the parts that no network sees because they are text."""
    return [spell("observation", path) for path, leaf in leaves(space) if is_text(leaf)]


def is_text(space: spaces.Space) -> bool:
    # MiniGrid's mission has a space class of its own, known by its string dtype.
    return isinstance(space, spaces.Text) or (space.dtype is not None and space.dtype.kind in "US")


def _part_for(use: Use, path: KeyPath, space: spaces.Space) -> ObservationPart:
    part = _box_part(path, space) if isinstance(space, spaces.Box) else _choice_part(path, space)
    if use is Use.EMBEDDED:
        return _as_ids(part, space)
    if use is Use.RAW and isinstance(space, spaces.Box) and np.dtype(space.dtype).kind in "iu":
        return _as_integers(part, space)
    return dataclasses.replace(part, is_read=use is not Use.STORED)


def _as_integers(part: ObservationPart, box: Any) -> ObservationPart:
    low, high = (min(max(int(end), -MOST_IDS), MOST_IDS) for end in (box.low.max(), box.high.min()))
    dtype = _integer_dtype(box)
    return dataclasses.replace(part, dtype=dtype, remainders=0, wide_dtype="", bounds=(min(low, high), high))


def _as_ids(part: ObservationPart, space: spaces.Space) -> ObservationPart:
    if np.dtype(space.dtype).kind not in "biu":
        raise SettingsError(
            f"--embed-keys is for integer ids, but {part.field} has the dtype {space.dtype}. "
            "If it holds ids, give its space an integer dtype."
        )
    if isinstance(space, spaces.Box):
        lowest, highest = int(space.low.min()), int(space.high.max())
    else:
        sizes, starts = choices(space)
        lowest, highest = min(starts), int(np.add(starts, sizes).max()) - 1
    if max(-lowest, highest) > MOST_IDS:
        raise SettingsError(
            f"--embed-keys needs a vector for each id, but the space of {part.field} goes from {lowest:,} to "
            f"{highest:,}. Give it the bounds of its ids, within {MOST_IDS:,}."
        )
    dtype = _integer_dtype(space) if part.dtype == "float32" else part.dtype
    return ObservationPart(
        part.path, "ids", part.shape, dtype, sizes=part.sizes, starts=part.starts, id_range=(lowest, highest)
    )


def _integer_dtype(space: spaces.Space) -> str:
    """The space's own, or a signed one in place of an unsigned one, which torch can do little with."""
    return {"uint16": "int32", "uint32": "int64", "uint64": "int64"}.get(str(space.dtype), str(space.dtype))


def _choice_part(path: KeyPath, space: spaces.Space) -> ObservationPart:
    shape = tuple(map(int, space.shape or ()))
    if isinstance(space, spaces.MultiBinary):
        return ObservationPart(path, "vector", shape, "uint8", is_flags=True)
    sizes, starts = choices(space)
    return ObservationPart(path, "choices", shape, "int64", sizes=sizes, starts=starts)


def _box_part(path: KeyPath, space: spaces.Box) -> ObservationPart:
    dtype = "uint8" if space.dtype in (np.uint8, np.bool_) else "float32"
    is_flags = np.dtype(space.dtype).kind in "biu" and bool(
        np.all(space.low >= 0) and np.all(space.high <= 1)
    )
    largest = float(np.abs(np.array([space.low, space.high], np.float64)).max(initial=0))
    if not _is_image(space):
        count = _remainders_for(np.dtype(space.dtype), largest)
        wide = str(space.dtype) if count else ""
        return ObservationPart(
            path, "vector", space.shape, dtype, is_flags=is_flags, remainders=count, wide_dtype=wide
        )
    scale = largest if 0 < largest < 1e6 else None
    return ObservationPart(path, "image", space.shape, dtype, scale=scale, is_flags=is_flags)


def widened_for(part: ObservationPart, value: Any) -> ObservationPart:
    """Gives a part of float32 a remainder, if the env gives it a wider dtype and a value that needs one."""
    is_wide = isinstance(value, np.ndarray) and value.dtype in (np.float64, np.int64, np.int32)
    if not is_wide or part.remainders or (part.kind, part.dtype) != ("vector", "float32"):
        return part
    is_large = (abs(value) > 2**FLOAT32_BITS) & (abs(value) < LARGEST_READING)
    return dataclasses.replace(part, remainders=1, wide_dtype="float64") if is_large.any() else part


def _remainders_for(dtype: np.dtype, largest: float) -> int:
    """Integers get as many as their bounds need. Of a float64's 16 digits, the last two are rounding."""
    if dtype.kind == "f":
        return int(dtype.itemsize > 4)
    return sum(largest > 2 ** (FLOAT32_BITS * terms) for terms in range(1, MOST_REMAINDERS + 1))


def image_axes(shape: tuple[int, ...]) -> tuple[int, int]:
    """The axes of an image's height and width. All others are channels or stacked frames."""
    channels_last = len(shape) > 2 and shape[-1] < shape[-3]
    height = len(shape) - (3 if channels_last else 2)
    return height, height + 1


def _is_image(space: spaces.Box) -> bool:
    rank = len(space.shape)
    if rank not in (3, 4) and not (rank == 2 and space.dtype == np.uint8):
        return False
    return min(space.shape[axis] for axis in image_axes(space.shape)) >= SMALLEST_IMAGE_SIDE


def write_remainders(values: np.ndarray, rounded: np.ndarray, remainders: Sequence[np.ndarray]) -> None:
    """Fills `remainders` with what `rounded`, the float32 of `values`, lacks."""
    if len(remainders) == 1:
        np.subtract(values, rounded, out=remainders[0], casting="unsafe")
        return
    low = values % LOW_BITS if values.dtype.itemsize == 8 else 0
    left = (values - low).astype(np.float64) - rounded + low
    for remainder in remainders:
        remainder[...] = left
        left = left - remainder


def restored(rounded: np.ndarray, remainders: Sequence[np.ndarray], dtype: str) -> np.ndarray:
    left = np.sum(remainders, 0, np.float64)
    if np.dtype(dtype).kind == "f":
        return rounded + left
    # In halves, since the largest int64 rounds up to a float32 that is no int64.
    half = (rounded / 2).astype(dtype)
    return half + (rounded - 2.0 * half + left).astype(np.int64).astype(dtype) + half
