"""The carry: all that a policy keeps from one step of an episode to the next.

It is a dict of arrays [N, ...]: a recurrent core's `state`, the history of each observed part, the last
action, and whatever else the policy declares. Everything here takes NumPy arrays and tensors alike, and
imports no torch.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from axiomrl.envs.spaces.layout import Fields, Layout
from axiomrl.envs.spaces.nests import library_of
from axiomrl.envs.spaces.observations import LAST_ACTION, LAST_REWARD
from axiomrl.envs.spaces.policy_map import PolicyMap

HISTORY = "'s history"  # after a field's name: all of its frames but the newest
# The last action's field less its first element, the reward, which the env gives only with the next row.
ACTION_HISTORY = LAST_ACTION + HISTORY
# Flags a final row whose observation the env did not give. It repeats the row before, and has its value.
STAND_IN = "stands in for a final observation"
Rows = dict[str, Any]
Decided = TypeVar("Decided", bound=tuple[Any, ...])  # begins as a Decision does, so its third is the state


def carry_fields(declared: Fields, observed: Layout | PolicyMap) -> Fields:
    """The fields that a policy declares, and the history of each stacked field that it observes."""
    frames = observed.stacked(1).fields
    return declared | {
        name + HISTORY: ((shape[0] - 1, *shape[1:]), dtype)
        for name, (shape, dtype) in observed.fields.items()
        if name not in frames or shape != frames[name][0]
    }


def step(act: Callable[[Rows], Decided], rows: Rows, carry: Rows) -> tuple[Decided, Rows]:
    """Acts on rows [N, ...] of single frames. Returns the decision and the next carry."""
    rows = recall(rows, carry)
    decision = act(rows)
    held = carried_by(decision[2])

    def kept(name: str) -> Any:
        if name.endswith(ACTION_HISTORY):
            return _flagged(decision[0], carry[name].shape[1])
        return rows[name.removesuffix(HISTORY)][:, 1:] if name.endswith(HISTORY) else held[name]

    return decision, {name: kept(name) for name in carry}


def needed_by(carry: Fields) -> Fields:
    """The fields that `step` needs in a row, beside the observation, to update such a carry."""
    flags: Fields = dict.fromkeys(("episode_start", "final") if carry else (), ((), "bool"))
    has_last_action = any(name.endswith(ACTION_HISTORY) for name in carry)
    return flags | ({LAST_REWARD: ((), "float32")} if has_last_action else {})


def carried_by(state: Any) -> Rows:
    """A decision's `state` by name. It is a dict already if the policy declares more than that."""
    return state if isinstance(state, dict) else {} if state is None else {"state": state}


def recall(rows: Rows, carry: Rows) -> Rows:
    """Returns rows [N, ...] as a policy takes them: with their frames stacked, and with their carry."""
    if not any(name.endswith(HISTORY) for name in carry):
        return rows | {name: _cleared(rows["episode_start"], values) for name, values in carry.items()}
    recalled = recall_trajectories({name: values[None] for name, values in rows.items()}, carry)
    return {name: values[0] for name, values in recalled.items()}


def recall_trajectories(rows: Rows, carry: Rows) -> Rows:
    """Like `recall`, for rows [T, N, ...] and the carry before row 0. A state comes back as [1, N, ...].

    Nothing is kept from before a row that is flagged `episode_start`, which begins an episode.
    """
    rows, first = dict(rows), rows["episode_start"]
    for name, values in carry.items():
        observed = name.removesuffix(HISTORY)
        if name.endswith(ACTION_HISTORY):
            rows[observed] = _last_actions(rows, values)
        elif name.endswith(HISTORY):
            rows[observed] = _stack_frames(rows[observed], first, values)
        else:
            rows[name] = _cleared(first[0], values)[None]
    return rows


def stacked_episode(rows: Rows, layout: Layout) -> Rows:
    """Stacks the frames of one whole episode's arrays [T, ...], and adds last actions, as `layout` says."""
    column = {name: values[:, None] for name, values in rows.items()}
    column["episode_start"] = np.arange(len(next(iter(rows.values()))))[:, None] == 0
    column[LAST_REWARD] = np.roll(column["reward"], 1, 0).astype(np.float32)
    stacked = recall_trajectories(
        column, Memory(carry_fields({}, layout), 1, column["episode_start"]).carry()
    )
    return {name: stacked[name][:, 0] for name in (*rows, *layout.fields)}


def _last_actions(rows: Rows, history: Any) -> Any:
    """Joins each row's last reward to the action of the row before it, as `Layout.last_action_part` says."""
    library, first = library_of(history), rows["episode_start"]
    earlier = history[None]
    if len(first) > 1:
        earlier = library.concatenate([earlier, _flagged(rows["action"][:-1], history.shape[1])])
    # In an export, only the history's flag says that an episode begins.
    return _cleared(
        first | (earlier[..., 0] == 0), library.concatenate([rows[LAST_REWARD][..., None], earlier], 2)
    )


def _flagged(action: Any, width: int) -> Any:
    """A 1 and then the action, without the padding that it has where other agents' actions are longer."""
    library = library_of(action)
    return library.concatenate([library.ones_like(action[..., :1]), action[..., : width - 1]], -1)


def _stack_frames(frames: Any, first: Any, history: Any) -> Any:
    """Stacks [T, N, count, ...], oldest first. An episode's first frame stands in for those before it."""
    library = library_of(frames)
    layers = [frames]
    for age in range(1, history.shape[1] + 1):
        earlier = library.concatenate([history[None, :, -age], layers[-1]])[:-1]
        layers.append(_where(first, frames, earlier))
    return library.stack(layers[::-1], 2)


def _cleared(first: Any, values: Any) -> Any:
    return _where(first, library_of(values).zeros_like(values), values)


def _where(flags: Any, chosen: Any, others: Any) -> Any:
    return library_of(others).where(flags[..., *[None] * (others.ndim - flags.ndim)], chosen, others)


class Memory:
    """Holds the carry of many columns, where their policy runs.

    Column -1 is a spare. A row that is given that column leaves no trace, which suits padding.
    """

    def __init__(self, fields: Fields, columns: int, like: Any) -> None:
        """`like` is an array or a tensor, whose library and device the carry gets."""
        self.fields = fields
        library = library_of(like)
        device = {"device": like.device} if library.__name__ == "torch" else {}
        self.arrays: Rows = {
            name: library.zeros((columns + 1, *shape), dtype=getattr(library, dtype), **device)
            for name, (shape, dtype) in fields.items()
        }

    def grow(self, columns: int) -> None:
        """Makes room for that many columns in all."""
        for name, values in self.arrays.items():
            if (missing := columns + 1 - len(values)) > 0:
                self.arrays[name] = library_of(values).concatenate([values, *[values[-1:]] * missing])

    def carry(self, columns: Any = slice(-1)) -> Rows:
        """The carry of those columns, which by default are all."""
        return {name: values[columns] for name, values in self.arrays.items()}

    def step(self, act: Callable[[Rows], Decided], rows: Rows, columns: Any = slice(-1)) -> Decided:
        """Acts on a row of each of those columns, and keeps their next carry."""
        if not self.arrays:
            return act(rows)
        if not isinstance(columns, slice):  # what the spare holds need not lie in any space
            rows = rows | {"episode_start": rows["episode_start"] | (columns < 0)}
        decision, carry = step(act, rows, self.carry(columns))
        for name, values in carry.items():
            self.arrays[name][columns] = values
        return decision
