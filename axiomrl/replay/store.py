"""Replay: rows in the order of their arrival, each linked to the row that follows it in its episode.

So each observation is stored once, whichever env and trajectory it came from. All of it is tensors on one
device. `add`, `sample` and `update_priorities` have fixed shapes and never wait for that device.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from axiomrl.device.staging import Tensors
from axiomrl.envs.spaces.layout import Fields, Layout
from axiomrl.replay.frames import add_stacks, frames_for, stacked_fields
from axiomrl.replay.priorities import Priorities
from axiomrl.replay.ring import Ring, Span
from axiomrl.shared.slots import acted_rows

NO_NEXT = -1  # a final row, or one whose action has yet to arrive
PRIORITY_EXPONENT, LEAST_ERROR = 0.6, 1e-3  # Schaul et al. 2016
OPEN_ROWS = 262_139  # a prime, since Ray's columns are sparse; two that collide only cut an n-step return


class Transitions(NamedTuple):
    """N transitions of up to n steps each."""

    places: Any  # in the replay, until more is added
    rows: dict[str, Any]  # observations, masks and the algorithm's extra fields
    action: Any
    reward: Any  # the discounted sum of up to n
    discount: Any  # of the value of `next_rows`; 0 if the episode terminated
    next_rows: dict[str, Any]  # observations and masks


class Replay:
    """The newest `capacity` rows. Images of `frame_stack` frames keep each frame once."""

    def __init__(
        self,
        layout: Layout,
        capacity: int,
        frame_stack: int = 1,
        prioritized: bool = False,
        device: torch.device | str = "cpu",
        extra_fields: Fields | None = None,
    ) -> None:
        self.capacity, self.prioritized, self.device = capacity, prioritized, torch.device(device)
        self._observed, self._extra = list(layout.fields), list(extra_fields or {})
        self._stacks = {name: f"frames of {name}" for name in stacked_fields(layout, frame_stack)}
        rings = _rings(layout, capacity, frame_stack, extra_fields or {})
        self.rings = {name: Ring(*ring, self.device) for name, ring in rings.items()}
        self._span = Span(capacity, self.device)
        self.spans = dict.fromkeys(rings, self._span)
        self.spans |= {name: Span(rings[name][0], self.device) for name in self._stacks.values()}
        self.unchanging = [*self._observed, *self._stacks.values()]  # once they are written
        self._priorities = Priorities(capacity, self.device)
        self.rings["priority"].items = self._priorities.values
        self._highest_priority = torch.ones((), device=self.device)
        self._open_rows = torch.full((OPEN_ROWS + 1,), NO_NEXT, device=self.device)  # the last, by column
        self.step_count = torch.zeros((), dtype=torch.int64, device=self.device)

    @staticmethod
    def size_in_bytes(layout: Layout, capacity: int, frame_stack: int, extra: Fields | None = None) -> int:
        """Of a replay with these arguments, once it is full."""
        rings = _rings(layout, capacity, frame_stack, extra or {}).values()
        items = sum((count + 1) * math.prod(shape) * np.dtype(kind).itemsize for count, shape, kind in rings)
        return items + capacity + 8 * OPEN_ROWS

    @property
    def steps(self) -> int:
        """How many were ever added. Reading it waits for the device."""
        return int(self.step_count)

    @property
    def priority_state(self) -> list[Tensor]:
        """The tensors that `update_priorities` changes."""
        return [self._priorities.values, self._priorities.totals, self._highest_priority]

    @property
    def index_state(self) -> list[Tensor]:
        """What `add` changes, apart from the rows: with these put back, it writes the same rows again."""
        bounds = [span.bounds for span in dict.fromkeys(self.spans.values())]
        return [*bounds, *self.priority_state, self._open_rows, self.step_count]

    def add(self, batch: Tensors) -> None:
        """Stores trajectories [T + 1, B, ...]. Each goes on from the last one of its `column`, if it can."""
        rings, span = self.rings, self._span
        acted = torch.cat([acted_rows(batch), torch.zeros_like(batch["final"][:1])])
        kept = acted | acted.roll(1, 0)
        columns = torch.arange(acted.shape[1], device=self.device)
        first = _first_true(acted), columns
        entries = batch["column"][0] % OPEN_ROWS
        newest = torch.full_like(columns, len(acted) - 1)
        if "padding" in batch:
            newest = newest - batch["padding"][:-1].sum(0)
            entries = torch.where(newest > 0, entries, OPEN_ROWS)  # an empty one leaves its column waiting
        earlier, is_latest = _repeats(entries)
        last, earlier_last = (newest, columns), (newest[earlier], earlier)
        ends_open = kept[last] & ~batch["final"][last]
        held = self._open_rows[entries]

        # A rebuilt env starts elsewhere, so the row that waits for an action must be the same as the first.
        outlasts = held >= (span.count + kept.sum() - self.capacity).clamp(min=span.oldest)
        goes_on = acted[first] & torch.where(earlier < 0, outlasts, ends_open[earlier])
        for name, waiting in self._rows(held).items():
            is_held = (earlier < 0).view(-1, *[1] * (waiting.ndim - 1))
            goes_on &= _same(batch[name][first], torch.where(is_held, waiting, batch[name][earlier_last]))
        joined = torch.zeros_like(kept).index_put_(first, goes_on)
        new = kept & ~joined

        # Row by row is the order in memory, but a row must come after the one that leads to it.
        numbers = span.extend(new & (earlier < 0))
        numbers = torch.where(earlier < 0, numbers, span.extend((new & (earlier >= 0)).t()).t())
        numbers = torch.where(joined, torch.where(earlier < 0, held, numbers[earlier_last]), numbers)
        seen = {name: batch[name] for name in (*self._observed, "terminated")}
        for name, frames in self._stacks.items():
            stored = rings[frames], self.spans[frames]
            seen[name] = add_stacks(*stored, batch[name], new, joined, rings[name][held], earlier_last)
        done = {name: batch[name] for name in ("action", "reward", *self._extra)}
        done |= {
            "next": torch.where(acted, numbers.roll(-1, 0), NO_NEXT),
            "priority": acted * self._highest_priority,
        }
        places, joined_places = span.places(numbers, new), span.places(numbers[first], goes_on)
        for name, values in (seen | done).items():
            rings[name].write(places, values)
        for name, values in done.items():
            rings[name].write(joined_places, values[first])
        last_rows = torch.where(ends_open, numbers[last], NO_NEXT)
        self._open_rows.index_copy_(0, torch.where(is_latest, entries, OPEN_ROWS), last_rows)
        self.step_count += acted.sum()
        self._index()

    def sample(self, uniform: Tensor, n_step: int, gamma: float) -> Transitions:
        """N transitions, for random float64 numbers [2, N] from 0 up to 1.

        A return stops at the end of its episode, or at the newest row that there is.
        """
        rings, places = self.rings, self._priorities.draw(uniform)
        reward, at = rings["reward"][places], rings["next"][places]
        discount = torch.ones_like(reward).mul_(gamma)
        for _ in range(n_step - 1):
            following = rings["next"][at]
            moves = following != NO_NEXT
            reward += torch.where(moves, discount * rings["reward"][at], 0)
            discount, at = torch.where(moves, gamma * discount, discount), torch.where(moves, following, at)
        discount.masked_fill_(rings["terminated"][at], 0)
        rows = self._rows(places) | {name: rings[name][places] for name in self._extra}
        return Transitions(places, rows, rings["action"][places], reward, discount, self._rows(at))

    def priorities_of(self, places: Tensor) -> Tensor:
        """In proportion to which those rows are drawn."""
        return self.rings["priority"][places]

    def update_priorities(self, places: Tensor, errors: Tensor) -> None:
        """Sets those rows' priorities from their errors. A row that was drawn twice takes the larger."""
        priorities = (errors.float().abs().nan_to_num(posinf=0) + LEAST_ERROR) ** PRIORITY_EXPONENT
        self._priorities.values.scatter_reduce_(0, places, priorities, "amax", include_self=False)
        self._highest_priority.clamp_(min=priorities.max())
        self._priorities.index()

    def reindex(self) -> None:
        """Comes after the rings were written from outside, as from files."""
        if not self.prioritized:
            self._priorities.values.sign_()
        self._index()
        self._highest_priority.clamp_(min=self._priorities.values.max())

    def _index(self) -> None:
        for name, frames in self._stacks.items():  # a row can outlive its first frame
            self._priorities.values.mul_(self.rings[name].items[:, 0] >= self.spans[frames].oldest)
        self._priorities.index()

    def _rows(self, numbers: Tensor) -> Tensors:
        rows = {name: self.rings[name][numbers] for name in self._observed}
        return rows | {name: self.rings[frames][rows[name]] for name, frames in self._stacks.items()}


def _repeats(columns: Tensor) -> tuple[Tensor, Tensor]:
    """For each place: the one before it with the same column, or -1; and whether there is none after it."""
    ordered, order = columns.sort(stable=True)
    repeats = ordered == ordered.roll(1)
    repeats[:1].zero_()
    earlier = torch.empty_like(order).scatter_(0, order, torch.where(repeats, order.roll(1), -1))
    return earlier, torch.empty_like(repeats).scatter_(0, order, ~repeats.roll(-1))


def _first_true(flags: Tensor) -> Tensor:
    """The row of each column's first true flag, or else the last. `argmax` takes several times as long."""
    rows_left = torch.arange(len(flags) - 1, -1, -1, dtype=torch.int32, device=flags.device)
    return len(flags) - 1 - (flags * rows_left[:, None]).amax(0).long()


def _same(rows: Tensor, others: Tensor) -> Tensor:
    return (rows != others).reshape(len(rows), -1).byte().amax(1) == 0  # several times as fast as `all`


def _rings(
    layout: Layout, capacity: int, frame_stack: int, extra: Fields
) -> dict[str, tuple[int, tuple[int, ...], str]]:
    """Saved files know a ring by its place in this order."""
    remainders = {part.field for own in layout.observations for part in own.with_remainders[1:]}
    fields: Fields = {name: field for name, field in layout.fields.items() if name not in remainders}
    fields |= {
        "action": ((layout.actions.size,), "float32"),
        "reward": ((), "float32"),
        "terminated": ((), "bool"),
        "next": ((), "int64"),
        "priority": ((), "float32"),
    }
    rings = {name: (capacity, shape, dtype) for name, (shape, dtype) in fields.items()}
    for name in stacked_fields(layout, frame_stack):
        rings[name] = (capacity, (frame_stack,), "int64")
        rings[f"frames of {name}"] = (frames_for(capacity), fields[name][0][1:], fields[name][1])
    last = extra | {name: field for name, field in layout.fields.items() if name in remainders}
    return rings | {name: (capacity, shape, dtype) for name, (shape, dtype) in last.items()}
