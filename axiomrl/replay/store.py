"""Replay: rows in the order of their arrival, each linked to the row that follows it in its episode.

So each observation is stored once, whichever env and trajectory it came from. A part that stacks frames is
stored as their numbers, and each frame once.
"""

import math
from typing import NamedTuple

import numpy as np

from axiomrl.envs.layout import Arrays, Fields, Layout
from axiomrl.replay.priorities import Priorities
from axiomrl.replay.ring import Ring

NO_NEXT = -1  # a final row, or one whose action has yet to arrive
SPARE_FRAMES_SHARE, SPARE_FRAMES = 0.03, 1024  # an episode's first row takes a whole stack
PRIORITY_EXPONENT, LEAST_ERROR = 0.6, 1e-3  # Schaul et al. 2016


class Transitions(NamedTuple):
    numbers: np.ndarray
    rows: Arrays  # observations and masks
    action: np.ndarray
    reward: np.ndarray  # the discounted sum of up to n
    discount: np.ndarray  # of the value of `next_rows`; 0 if the episode terminated
    next_rows: Arrays


class Replay:
    def __init__(
        self, layout: Layout, capacity: int, frame_stack: int = 1, prioritized: bool = False
    ) -> None:
        self.capacity, self.steps, self._observed = capacity, 0, list(layout.fields)
        self._stacks = _stacked_fields(layout, frame_stack)
        self.rings = {name: Ring(*ring) for name, ring in _rings(layout, capacity, frame_stack).items()}
        self.unchanging = [*self._observed, *map(_frames_of, self._stacks)]  # once they are written
        self._next, self._open_rows = self.rings["next"], dict[int, int]()
        self._priorities = Priorities(capacity) if prioritized else None
        self._highest_priority = 1.0

    @staticmethod
    def size_in_bytes(layout: Layout, capacity: int, frame_stack: int) -> int:
        rings = _rings(layout, capacity, frame_stack).values()
        return 8 * capacity + sum(
            count * math.prod(shape) * np.dtype(dtype).itemsize for count, shape, dtype in rings
        )

    def add(self, trajectory: Arrays, column: int) -> None:
        """Rows [T + 1, ...] of a slot's fields, and `acted`. Goes on from the column's last, if it can."""
        acted = trajectory["acted"]
        kept = np.flatnonzero(acted | np.roll(acted, 1))
        open_row = self._open_rows.pop(column, NO_NEXT)
        if not len(kept):
            return
        rows = {name: trajectory[name][kept] for name in (*self._observed, "action", "reward", "terminated")}
        goes_on = int(kept[0] == 0 and self._holds(open_row, rows))
        numbers = np.arange(len(kept)) + self._next.count - goes_on
        rows |= {
            "next": np.where(acted[kept], numbers + 1, NO_NEXT),
            "priority": acted[kept] * self._highest_priority,
        }
        for name in self._stacks:
            rows[name] = self._add_frames(name, rows[name], open_row if goes_on else NO_NEXT)
        if goes_on:
            numbers[0] = open_row
            for name in ("action", "reward", "next", "priority"):
                self.rings[name][open_row] = rows[name][0]
        for name, values in rows.items():
            self.rings[name].append(values[goes_on:])
        self.index_priorities(numbers)
        self._open_rows[column] = (
            int(numbers[-1]) if kept[-1] == len(acted) - 1 and not trajectory["final"][-1] else NO_NEXT
        )
        self.steps += int(acted.sum())

    def sample(self, count: int, n_step: int, gamma: float, rng: np.random.Generator) -> Transitions:
        """A return stops at the end of its episode, or at the newest row that there is."""
        numbers = at = self._draw(count, rng)
        reward, discount = np.zeros(count, np.float32), np.ones(count, np.float32)
        for _ in range(n_step):
            following = self._next[at]
            moves = following != NO_NEXT
            reward += np.where(moves, discount * self.rings["reward"][at], 0)
            discount[moves] *= gamma
            at = np.where(moves, following, at)
        discount[self.rings["terminated"][at]] = 0
        return Transitions(
            numbers, self._rows(numbers), self.rings["action"][numbers], reward, discount, self._rows(at)
        )

    def priorities_of(self, numbers: np.ndarray) -> np.ndarray:
        return self.rings["priority"][numbers]

    def note_errors(self, numbers: np.ndarray, errors: np.ndarray) -> None:
        priorities = (np.nan_to_num(np.abs(errors), posinf=0) + LEAST_ERROR) ** PRIORITY_EXPONENT
        self.rings["priority"][numbers] = priorities
        self.index_priorities(numbers)

    def index_priorities(self, numbers: np.ndarray) -> None:
        """After those rows' priorities have changed."""
        if self._priorities:
            numbers = numbers[numbers >= self._next.oldest]
            self._priorities[numbers % self.capacity] = priorities = self.priorities_of(numbers)
            self._highest_priority = float(priorities.max(initial=self._highest_priority))

    def _draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        oldest, found = self._next.oldest, np.zeros(0, np.int64)
        while (missing := count - len(found)) > 0:
            if self._priorities:
                drawn = oldest + (self._priorities.draw(missing, rng) - oldest) % self.capacity
            else:
                drawn = rng.integers(oldest, self._next.count, 2 * missing)
            usable = (self._next[drawn] != NO_NEXT) & self._has_frames(drawn)
            if self._priorities and not usable.all():
                self._priorities[drawn[~usable] % self.capacity] = 0
            found = np.concatenate([found, drawn[usable]])
        return found[:count]

    def _has_frames(self, numbers: np.ndarray) -> np.ndarray | bool:
        whole: np.ndarray | bool = True
        for name in self._stacks:
            whole = whole & (self.rings[name][numbers][:, 0] >= self.rings[_frames_of(name)].oldest)
        return whole

    def _rows(self, numbers: np.ndarray) -> Arrays:
        rows = {name: self.rings[name][numbers] for name in self._observed}
        return rows | {name: self.rings[_frames_of(name)][rows[name]] for name in self._stacks}

    def _holds(self, number: int, rows: Arrays) -> bool:
        """Whether that row is the first of these. Not so once the env was rebuilt."""
        if number < self._next.oldest or not np.all(self._has_frames(np.array([number]))):
            return False
        return all(
            np.array_equal(own[0], rows[name][0]) for name, own in self._rows(np.array([number])).items()
        )

    def _add_frames(self, name: str, stacks: np.ndarray, first_row: int) -> np.ndarray:
        """Returns each stack as its frames' numbers. `first_row`, if any, holds the first already."""
        frames, depth = self.rings[_frames_of(name)], stacks.shape[1]
        numbers = np.empty(stacks.shape[:2], np.int64)
        for row, stack in enumerate(stacks):
            if row == 0 and first_row != NO_NEXT:
                numbers[0] = self.rings[name][first_row]
            elif row and np.array_equal(stack[:-1], stacks[row - 1, 1:]):
                numbers[row] = (*numbers[row - 1, 1:], frames.count)
                frames.append(stack[-1:])
            else:
                numbers[row] = np.arange(depth) + frames.count
                frames.append(stack)
        return numbers


def _frames_of(name: str) -> str:
    return f"frames of {name}"


def _stacked_fields(layout: Layout, depth: int) -> list[str]:
    return [part.field for part in layout.observations if part.kind == "image" and part.shape[0] == depth > 1]


def _rings(layout: Layout, capacity: int, frame_stack: int) -> dict[str, tuple[int, tuple[int, ...], str]]:
    fields: Fields = layout.fields | {
        "action": ((layout.actions.size,), "float32"),
        "reward": ((), "float32"),
        "terminated": ((), "bool"),
        "next": ((), "int64"),
        "priority": ((), "float32"),
    }
    rings = {name: (capacity, shape, dtype) for name, (shape, dtype) in fields.items()}
    for name in _stacked_fields(layout, frame_stack):
        frames = capacity + int(SPARE_FRAMES_SHARE * capacity) + SPARE_FRAMES
        rings |= {
            name: (capacity, (frame_stack,), "int64"),
            _frames_of(name): (frames, fields[name][0][1:], fields[name][1]),
        }
    return rings
