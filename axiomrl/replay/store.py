"""Replay: rows in the order of their arrival, each linked to the row that follows it in its episode.

The links let each observation be stored once, whichever trajectory it came in. Transitions, sequences and
hindsight's goals are all read by following those links. Everything is tensors on one device: adding, drawing
and reading have fixed shapes, and never wait for that device.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from axiomrl.device.staging import Tensors
from axiomrl.envs.spaces.layout import Fields, Layout
from axiomrl.replay.priorities import Priorities
from axiomrl.replay.ring import Ring, Span, add_stacks, stacked_fields
from axiomrl.shared.slots import acted_rows

NO_NEXT, EPISODE_END = -1, -2  # in place of a link: from a row whose action has yet to come, and a final row
CLEARED = torch.iinfo(torch.int64).max  # in place of a carry's number: an episode starts with zeros
PRIORITY_EXPONENT, LEAST_ERROR = 0.6, 1e-3  # Schaul et al. 2016
OPEN_ROWS = 262_139  # a prime, since Ray's columns are sparse; two that collide only cut a chain of links
# Of frames and carries. An episode's first row takes a whole stack, and a trajectory may end early.
SPARE_SHARE, SPARE_ITEMS = 0.03, 1024


class Minibatch(NamedTuple):
    """N transitions for one gradient step. Every tensor is [N, ...]."""

    rows: Tensors  # observations, masks and the algorithm's extra fields
    action: Tensor
    reward: Tensor  # the discounted sum of up to n
    discount: Tensor  # of the value of `next_rows`; 0 if the episode terminated
    next_rows: Tensors
    weight: Tensor  # the importance weight, which makes up for priorities


class Carries(NamedTuple):
    """Tells a replay to keep the policy's carry at each trajectory's first row."""

    fields: Fields  # as `Policy.carried` gives them
    rollout: int  # the steps of a whole trajectory


class Replay:
    """The newest `capacity` rows. Images of `frame_stack` frames keep each frame once.

    Any step can be drawn. With `carries`, only the steps whose carry is known can: the first of each
    trajectory, and the first of each episode.
    """

    def __init__(
        self,
        layout: Layout,
        capacity: int,
        frame_stack: int = 1,
        prioritized: bool = False,
        device: torch.device | str = "cpu",
        extra_fields: Fields | None = None,
        carries: Carries | None = None,
    ) -> None:
        self.capacity = capacity
        self.prioritized = prioritized
        self.device = torch.device(device)
        self.observed = list(layout.fields)
        self._extra = list(extra_fields or {})
        # A row holds only the numbers of its frames and its carry. Those lie in pools of their own.
        self._stacks = {name: f"frames of {name}" for name in stacked_fields(layout, frame_stack)}
        self._carried = list(carries.fields) if carries else []
        rings = _rings(layout, capacity, frame_stack, extra_fields or {}, carries)
        self.rings = {name: Ring(*ring, self.device) for name, ring in rings.items()}
        self._span = Span(capacity, self.device)
        pools = [*self._stacks.values(), *self._carried]
        self.spans = {
            name: Span(rings[name][0], self.device) if name in pools else self._span for name in rings
        }
        self.unchanging = [*self.observed, *pools]  # once they are written
        self._priorities = Priorities(capacity, self.device)
        self.rings["priority"].items = self._priorities.values
        self._highest_priority = torch.ones((), device=self.device)
        self._open_rows = torch.full((OPEN_ROWS + 1,), NO_NEXT, device=self.device)  # the newest, by column
        self.step_count = torch.zeros((), dtype=torch.int64, device=self.device)

    @staticmethod
    def size_in_bytes(
        layout: Layout,
        capacity: int,
        frame_stack: int,
        extra_fields: Fields | None = None,
        carries: Carries | None = None,
    ) -> int:
        rings = _rings(layout, capacity, frame_stack, extra_fields or {}, carries).values()
        items = sum((count + 1) * math.prod(shape) * np.dtype(kind).itemsize for count, shape, kind in rings)
        return items + capacity + 8 * OPEN_ROWS

    @property
    def steps(self) -> int:
        """How many steps were ever added. Reading it waits for the device."""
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
        """Stores trajectories [T + 1, B, ...], and links each to the newest stored row of its `column`."""
        rings, span = self.rings, self._span
        acted = torch.cat([acted_rows(batch), torch.zeros_like(batch["final"][:1])])
        kept = acted | acted.roll(1, 0)
        is_open = kept & ~batch["final"]

        # A column's newest row is `held` in the replay, or lies in an `earlier` trajectory of this batch.
        entries = batch["column"][0] % OPEN_ROWS
        newest = torch.full_like(entries, len(acted) - 1)
        if "padding" in batch:
            newest -= batch["padding"][:-1].sum(0)
            entries = torch.where(newest > 0, entries, OPEN_ROWS)  # an empty one leaves its column waiting
        earlier, is_latest = _repeats(entries)
        is_held = earlier < 0
        held = self._open_rows[entries]
        earlier_rows = newest[earlier], earlier

        def before(of_held: Tensor, of_batch: Tensor) -> Tensor:
            return torch.where(is_held.view(-1, *[1] * (of_held.ndim - 1)), of_held, of_batch[earlier_rows])

        # A rebuilt env starts elsewhere, so the row that waits for an action must be the same as the first.
        outlasts = held >= (span.count + kept.sum() - self.capacity).clamp(min=span.oldest)
        goes_on = acted[0] & before(outlasts, is_open)
        for name, waiting in self._observations(held % self.capacity).items():
            goes_on &= _same(batch[name][0], before(waiting, batch[name]))
        new = kept.clone()
        new[0] &= ~goes_on

        # Row by row is the order in memory, but a row must come after the one that leads to it.
        numbers = span.extend(new & is_held)
        numbers = torch.where(is_held, numbers, span.extend((new & ~is_held).t()).t())
        numbers[0] = torch.where(goes_on, before(held, numbers), numbers[0])

        seen = {name: batch[name] for name in (*self.observed, "terminated")}
        for name, pool in self._stacks.items():
            held_frames = rings[name].numbered(held)
            seen[name] = add_stacks(
                rings[pool], self.spans[pool], batch[name], kept, new, held_frames, before
            )
        done = {name: batch[name] for name in ("action", "reward", *self._extra)}
        done["next"] = numbers.roll(-1, 0).where(acted, NO_NEXT).masked_fill_(batch["final"], EPISODE_END)
        done["priority"] = acted * self._highest_priority
        if self._carried:
            done["carry"] = self._add_carries(batch, acted)
            done["priority"] *= ~acted.roll(1, 0)
        places, waiting_places = span.places(numbers, new), span.places(numbers[0], goes_on)
        for name, values in (seen | done).items():
            rings[name].write(places, values)
        for name, values in done.items():
            rings[name].write(waiting_places, values[0])

        open_rows = numbers.gather(0, newest[None]).where(is_open.gather(0, newest[None]), NO_NEXT)[0]
        self._open_rows.index_copy_(0, torch.where(is_latest, entries, OPEN_ROWS), open_rows)
        self.step_count += acted.sum()
        self._index()

    def draw(self, uniform: Tensor) -> Tensor:
        """Draws N steps by their priorities, given uniform float64 numbers [2, N] in [0, 1).

        Returns the steps' places [N], which are valid until the next `add`.
        """
        return self._priorities.draw(uniform)

    def follow(self, starts: Tensor, steps: int, stop_early: bool = False) -> tuple[Tensor, Tensor]:
        """Walks along episodes from the places `starts` [N].

        Returns the places [steps + 1, N] of the rows, and flags [steps, N] of the steps that were taken.
        A walk stays on its episode's final row, or on the newest row that there is. With `stop_early`, which
        waits for the device, there are fewer steps if all walks end sooner.
        """
        places, valid = [starts], []
        for _ in range(steps):
            following = self.rings["next"][places[-1]]
            valid.append(following >= 0)
            places.append(torch.where(valid[-1], following % self.capacity, places[-1]))
            if stop_early and not valid[-1].any():
                break
        return torch.stack(places), torch.stack(valid)

    def transitions(
        self, starts: Tensor, n_step: int, gamma: float | Tensor, correction: float | Tensor = 1
    ) -> Minibatch:
        """Transitions of up to `n_step` steps. `correction` is the exponent of the importance weights."""
        places, valid = self.follow(starts, n_step)
        reward, discount = n_step_return(self.rings["reward"][places[:-1]], valid, gamma)
        return Minibatch(
            rows=self._observations(starts) | {name: self.rings[name][starts] for name in self._extra},
            action=self.rings["action"][starts],
            reward=reward,
            discount=discount.masked_fill_(self.rings["terminated"][places[-1]], 0),
            next_rows=self._observations(places[-1]),
            weight=self._weights(starts, correction),
        )

    def sequences(self, starts: Tensor, length: int, correction: float | Tensor = 1) -> Tensors:
        """Sequences [length + 1, N, ...] of one episode each, with the fields of a batch of trajectories.

        In a sequence that ends early, the last row is repeated as `padding`. The importance `weight` and
        the fields of any carry are [1, N, ...].
        """
        places, valid = self.follow(starts, length)
        stored = ("action", "reward", "terminated", "next", *self._extra)
        rows = self._observations(places) | {name: self.rings[name][places] for name in stored}
        rows["valid"] = torch.cat([valid, torch.zeros_like(valid[:1])])
        rows["padding"] = ~torch.cat([valid, valid[-1:]])
        rows["reward"].masked_fill_(~rows["valid"], 0)
        arrived = rows["valid"].roll(1, 0)
        rows["terminated"] &= arrived
        rows["final"] = (rows.pop("next") == EPISODE_END) & arrived | rows["terminated"]
        rows["weight"] = self._weights(starts, correction)[None]
        for name in self._carried:
            numbers = self.rings["carry"][starts].t()
            rows[name] = self.rings[name].numbered(numbers)
            rows[name].masked_fill_((numbers == CLEARED).view(1, -1, *[1] * (rows[name].ndim - 2)), 0)
        return rows

    def update_priorities(self, places: Tensor, errors: Tensor) -> None:
        """Sets those rows' priorities from their errors. A row that was drawn twice takes the larger."""
        priorities = (errors.float().abs().nan_to_num(posinf=0) + LEAST_ERROR) ** PRIORITY_EXPONENT
        self._priorities.values.scatter_reduce_(0, places, priorities, "amax", include_self=False)
        self._highest_priority.clamp_(min=priorities.max())
        self._priorities.index()

    def draw_only(self, flags: Tensor) -> None:
        """Keeps every place that is not flagged [capacity] from being drawn, until it is written again."""
        self._priorities.values[:-1].mul_(flags)
        self._priorities.index()

    def reindex(self) -> None:
        """Brings the priorities up to date after the rings were written from outside, as from files."""
        if not self.prioritized:
            self._priorities.values.sign_()
        self._index()
        self._highest_priority.clamp_(min=self._priorities.values.max())

    def _index(self) -> None:
        pools = [*self._stacks.items(), *(("carry", name) for name in self._carried)]
        for name, pool in pools:  # a row can outlive its first frame, or its carry
            self._priorities.values.mul_(self.rings[name].items[:, 0] >= self.spans[pool].oldest)
        self._priorities.index()

    def _add_carries(self, batch: Tensors, acted: Tensor) -> Tensor:
        """Stores the carries of row 0. Returns the number of each row's carry, [T + 1, B, 1]."""
        numbers = torch.full_like(acted, CLEARED, dtype=torch.int64)
        for name in self._carried:  # whose pools all give the same numbers
            numbers[0] = self.spans[name].extend(acted[0])
            self.rings[name].write(self.spans[name].places(numbers[0], acted[0]), batch[name][0])
        return numbers.unsqueeze(2)

    def _observations(self, places: Tensor) -> Tensors:
        rows = {name: self.rings[name][places] for name in self.observed}
        return rows | {name: self.rings[pool].numbered(rows[name]) for name, pool in self._stacks.items()}

    def _weights(self, places: Tensor, correction: float | Tensor) -> Tensor:
        priorities = self.rings["priority"][places]
        return (priorities / priorities.min()) ** -correction if self.prioritized else priorities


def n_step_return(rewards: Tensor, valid: Tensor, gamma: float | Tensor) -> tuple[Tensor, Tensor]:
    """The discounted sum [N] of the valid rewards [n, N], and the discount [N] of whatever follows them.

    The first step is always valid, and the valid steps come before the others.
    """
    if len(rewards) == 1:
        return rewards[0], torch.ones_like(rewards[0]).mul_(gamma)
    steps = torch.arange(len(rewards), dtype=rewards.dtype, device=rewards.device)
    discounts = (gamma**steps).view(-1, *[1] * (rewards.ndim - 1))
    return torch.where(valid, discounts * rewards, 0).sum(0), gamma ** valid.to(rewards.dtype).sum(0)


def _repeats(columns: Tensor) -> tuple[Tensor, Tensor]:
    """For each place: the one before it with the same column, or -1; and whether there is none after it."""
    ordered, order = columns.sort(stable=True)
    repeats = ordered == ordered.roll(1)
    repeats[:1].zero_()
    earlier = torch.empty_like(order).scatter_(0, order, torch.where(repeats, order.roll(1), -1))
    return earlier, torch.empty_like(repeats).scatter_(0, order, ~repeats.roll(-1))


def _same(rows: Tensor, others: Tensor) -> Tensor:
    return (rows != others).reshape(len(rows), -1).byte().amax(1) == 0  # several times as fast as `all`


def _rings(
    layout: Layout, capacity: int, frame_stack: int, extra: Fields, carries: Carries | None
) -> dict[str, tuple[int, tuple[int, ...], str]]:
    """The capacity, shape and dtype of each ring. Saved files know a ring by its place in this order."""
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
        rings[f"frames of {name}"] = (_with_spare(capacity), fields[name][0][1:], fields[name][1])
    if carries:
        rings["carry"] = (capacity, (1,), "int64")
        rings |= {
            name: (_with_spare(capacity // carries.rollout), *own) for name, own in carries.fields.items()
        }
    last = extra | {name: field for name, field in layout.fields.items() if name in remainders}
    return rings | {name: (capacity, shape, dtype) for name, (shape, dtype) in last.items()}


def _with_spare(count: int) -> int:
    return count + int(SPARE_SHARE * count) + SPARE_ITEMS
