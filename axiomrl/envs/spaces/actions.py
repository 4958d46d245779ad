"""An action space as one float32 row: the index of every choice, then every continuous value."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np
from gymnasium import spaces

from axiomrl.envs.spaces.nests import CHOICE_SPACES, KeyPath, choices, leaves, map_leaves, pick, unsupported
from axiomrl.errors import SettingsError

# Wider bounds are a way of saying "unbounded", and make no sensible unit.
WIDEST_SCALED_RANGE = 1e6


@dataclass(frozen=True)
class ActionPart:
    """One leaf of the space: choices (`sizes`, `starts`) or a Box (`low`, `high`), element by element."""

    path: KeyPath
    shape: tuple[int, ...]
    dtype: str
    sizes: tuple[int, ...] = ()
    starts: tuple[int, ...] = ()
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()
    # The elements of an integer Box that only their dtype limits. It clips them, but is no range to fill.
    unlimited: tuple[int, ...] = field(default=(), compare=False)

    def decode(self, values: np.ndarray) -> np.ndarray:
        """Members of the leaf space, [N, *shape], from the policy's [N, elements]."""
        return self.env_values(values, self.numbers, np).astype(self.dtype).reshape(len(values), *self.shape)

    def env_values(self, values: Any, numbers: Any, library: Any) -> Any:
        """The arithmetic of `decode`, in NumPy or torch. `numbers` are this part's, in that library."""
        if self.sizes:
            return values + numbers[0] if any(self.starts) else values
        centre, radius, low, high = numbers
        bounded = library.minimum(library.maximum(values * radius + centre, low), high)
        return bounded if self.dtype.startswith("float") else bounded.round()

    @cached_property
    def numbers(self) -> tuple[np.ndarray, ...]:
        """The first value of each choice, or else `bounds`."""
        return (np.array(self.starts),) if self.sizes else self.bounds

    def encode(self, members: Any) -> np.ndarray:
        """Undoes `decode`."""
        values = np.reshape(members, (len(members), -1))
        if self.sizes:
            return values - np.array(self.starts)
        centre, radius, *_ = self.bounds
        return (values - centre) / np.where(radius, radius, 1)

    @property
    def is_bounded(self) -> bool:
        """Whether every element has a range that the policy's -1 to 1 can be mapped to."""
        return bool(self._has_range.all())

    @property
    def is_open_count(self) -> list[bool]:
        """For each element of a Box: whether it is an integer with no range to fill."""
        return [not (has_range or self.dtype.startswith("float")) for has_range in self._has_range]

    @cached_property
    def bounds(self) -> tuple[np.ndarray, ...]:
        """The policy's -1 and 1 map to the bounds. With no range to fill, its 0 is the value nearest 0."""
        low, high = np.array(self.low), np.array(self.high)
        with np.errstate(over="ignore", invalid="ignore"):
            centre = np.where(self._has_range, (low + high) / 2, np.clip(0, low, high))
            return centre, np.where(self._has_range, (high - low) / 2, 1), low, high

    @property
    def _has_range(self) -> np.ndarray:
        has_range = [high - low <= WIDEST_SCALED_RANGE for low, high in zip(self.low, self.high, strict=True)]
        return np.array(has_range, bool) & ~np.isin(range(len(has_range)), self.unlimited)


@dataclass(frozen=True)
class ActionLayout:
    """An action space as one flat row of floats: all choices first, and then all Box values."""

    parts: tuple[ActionPart, ...]
    nest: Any  # the space's Dicts and Tuples, with an index into `parts` at each leaf

    def __post_init__(self) -> None:
        object.__setattr__(self, "nest", map_leaves(int, self.nest))  # a checkpoint holds tuples as lists

    @classmethod
    def of(cls, space: spaces.Space) -> "ActionLayout":
        """Raises SettingsError for a space that cannot be handled."""
        parts = tuple(_part(path, leaf) for path, leaf in leaves(space))
        if not parts:
            raise SettingsError(f"the action space {space} is empty")
        indices = count()
        return cls(parts, map_leaves(lambda _: next(indices), space))

    @cached_property
    def choice_sizes(self) -> tuple[int, ...]:
        return tuple(size for part in self.parts for size in part.sizes)

    @cached_property
    def continuous_size(self) -> int:
        return sum(len(part.low) for part in self.parts)

    @property
    def size(self) -> int:
        return len(self.choice_sizes) + self.continuous_size

    @cached_property
    def box_limits(self) -> np.ndarray:
        """The lowest and the highest Box values [2, continuous_size] of a row that the env does not clip."""
        boxes = (part.bounds for part in self.parts if not part.sizes)
        ends = [
            (np.stack([low, high]) - centre) / np.where(radius, radius, 1)
            for centre, radius, low, high in boxes
        ]
        return np.hstack([np.zeros((2, 0)), *ends])

    def batched(self, rows: np.ndarray) -> Any:
        """Returns one action of the batched space, for a vector env."""
        if self._counts_from_zero:
            return rows.ravel().astype(self._options[0].dtype)
        return self.nested(self.decode(rows))

    def nested(self, parts: Any) -> Any:
        """Puts a value for each part into the space's dicts and tuples."""
        return parts[0] if self.nest == 0 else map_leaves(parts.__getitem__, self.nest)

    def encode(self, batched: Any) -> np.ndarray:
        """Undoes `batched`."""
        ordered = sorted(self.spans, key=lambda pair: pair[1].start)
        return np.hstack([part.encode(pick(batched, part.path)) for part, _ in ordered], dtype=np.float32)

    def forbidden(self, rows: np.ndarray, masks: np.ndarray) -> np.ndarray:
        """Flags the rows [N] with a choice that their mask forbids. A mask that allows nothing is ignored."""
        firsts = np.cumsum([0, *self.choice_sizes[:-1]])
        is_legal = np.take_along_axis(masks, rows[:, : len(firsts)].astype(int) + firsts, 1)
        return (np.logical_or.reduceat(masks, firsts, 1) & ~is_legal).any(1)

    def one_by_one(self, rows: np.ndarray) -> list[Any]:
        """Returns an action of the env's space for each row."""
        if options := self._options:
            return list(map(options.__getitem__, rows.ravel().tolist()))
        columns = [
            list(array) if part.sizes or part.shape else [array[row, ...] for row in range(len(array))]
            for part, array in zip(self.parts, self.decode(rows), strict=True)
        ]
        if isinstance(self.nest, int):
            return columns[0]
        return [self.nested(values) for values in zip(*columns, strict=True)]

    @cached_property
    def _options(self) -> dict[float, Any]:
        """The options of a lone Discrete, as NumPy integers, which that space checks faster than Python's."""
        if not (isinstance(self.nest, int) and self.parts[0].sizes and not self.parts[0].shape):
            return {}
        indices = np.arange(self.choice_sizes[0], dtype=float)
        return dict(zip(indices.tolist(), self.parts[0].decode(indices[:, None]), strict=True))

    @cached_property
    def _counts_from_zero(self) -> bool:
        """Whether the space is a lone Discrete whose options are their indices."""
        return bool(self._options) and not any(self.parts[0].starts)

    def decode(self, rows: np.ndarray) -> list[np.ndarray]:
        """Returns an array of the env's values for each part."""
        return [part.decode(rows[:, span]) for part, span in self.spans]

    @cached_property
    def spans(self) -> list[tuple[ActionPart, slice]]:
        """Each part, and where it lies in a row."""
        spans, offsets = [], {True: 0, False: len(self.choice_sizes)}
        for part in self.parts:
            is_choice = bool(part.sizes)
            start = offsets[is_choice]
            offsets[is_choice] += math.prod(part.shape)
            spans.append((part, slice(start, offsets[is_choice])))
        return spans


def _part(path: KeyPath, space: spaces.Space) -> ActionPart:
    if not isinstance(space, (spaces.Box, *CHOICE_SPACES)):
        raise unsupported("action", path, space)
    shape, dtype = tuple(map(int, space.shape or ())), str(space.dtype)
    if isinstance(space, spaces.Box):
        low, high = (tuple(bound.astype(float).ravel().tolist()) for bound in (space.low, space.high))
        return ActionPart(path, shape, dtype, low=low, high=high, unlimited=_unlimited(space))
    return ActionPart(path, shape, dtype, *choices(space))


def _unlimited(space: spaces.Box) -> tuple[int, ...]:
    """Gymnasium turns an infinite bound into the dtype's limit, and an unsigned dtype can only say it so.

    A byte's 0 to 255 is a range like any other, unless it was declared infinite.
    """
    if space.low.dtype.kind not in "iu":
        return ()
    limits, is_unlimited = np.iinfo(str(space.dtype)), ~(space.bounded_below & space.bounded_above)
    if limits.bits > 8:
        is_unlimited |= (space.high == limits.max) | ((space.low == limits.min) & (limits.min < 0))
    return tuple(np.flatnonzero(is_unlimited).tolist())
