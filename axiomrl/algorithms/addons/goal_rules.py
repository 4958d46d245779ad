"""What a goal env pays, and when it ends an episode, for goals that it was never given.

Hindsight relies on both, so both are checked against the steps that the env really made.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from axiomrl.envs.making.attributes import layers_of
from axiomrl.errors import EnvError

ROUNDING = 256  # in epsilons of a goal's dtype: how far it may lie from the value that the env worked with


@dataclass
class Endings:
    """How near to the goal real steps have come, for an env that has no `compute_terminated`.

    A step's nearness is its reward, or infinity if its goals are equal.
    """

    nearest_going_on: float = -math.inf
    furthest_ending: float = math.inf
    furthest_arrival: float | None = None  # of the endings that paid as much as the goal itself does

    @property
    def arrival(self) -> float | None:
        """The nearness from which every step has ended its episode, or None if there is none."""
        if self.furthest_ending == math.inf and self.furthest_arrival is None:
            return None
        bounds = (bound for bound in (self.furthest_ending, self.furthest_arrival) if bound is not None)
        return next((bound for bound in bounds if bound > self.nearest_going_on > -math.inf), None)


class GoalRules:
    """Asks `env`, which is never stepped. Goals are arrays [N, ...], and every answer is [N]."""

    def __init__(self, env: Any, endings: Endings) -> None:
        self._endings = endings
        self._reward, self._terminated = (
            next((getattr(layer, name) for layer in layers_of(env) if name in dir(layer)), None)
            for name in ("compute_reward", "compute_terminated")
        )

    def rewards(self, reached: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        return _asked(self._reward, reached, wanted)

    def ends(self, reached: np.ndarray, wanted: np.ndarray, rewards: np.ndarray) -> np.ndarray:
        """Whether those goals end the episode. It may also end for a cause that no goal changes."""
        if self._terminated:
            return _asked(self._terminated, reached, wanted) != 0
        if (arrival := self._endings.arrival) is None:
            return np.zeros(len(reached), bool)
        return _nearness(reached, wanted, rewards) >= arrival

    def check(
        self, reached: np.ndarray, before: np.ndarray, after: np.ndarray, paid: np.ndarray, ended: np.ndarray
    ) -> None:
        """Raises EnvError unless the rules give what the env gave for real steps.

        `before` and `after` are the desired goals around each step. A goal that moves may count as either.
        """
        wanted, rewards = after.copy(), self.rewards(reached, after)
        for row in np.flatnonzero(~np.isclose(rewards, paid, rtol=1e-4, atol=0)):
            one = slice(row, row + 1)
            if not self._can_pay(reached[one], after[one], paid[row]):
                if not self._can_pay(reached[one], before[one], paid[row]):
                    raise EnvError(
                        f"the env paid {paid[row]:g} for a step, but its compute_reward gives "
                        f"{rewards[row]:g} for that step's goals. --hindsight needs all of the reward from "
                        "compute_reward, with an empty info and after any wrapper. Mend it, or leave "
                        "--hindsight out."
                    )
                wanted[row] = before[row]
        if not self._terminated:
            self._note_endings(reached, wanted, paid, ended)
        elif (wrong := self.ends(_nudged(reached, wanted, 1), wanted, paid) & ~ended).any():
            raise EnvError(
                f"the env's episode went on at {reached[wrong][0]} with the goal {wanted[wrong][0]}, but its "
                "compute_terminated says that it ends there. Mend that, or leave --hindsight out."
            )

    def follow(self, reached: np.ndarray, wanted: np.ndarray, paid: np.ndarray, ended: np.ndarray) -> None:
        """Takes real steps that cannot be checked, since their env may have had other attributes."""
        if not self._terminated:
            self._note_endings(reached, wanted, paid, ended)

    def _can_pay(self, reached: np.ndarray, wanted: np.ndarray, paid: float) -> bool:
        """Allows for rounding, which may put a goal on the other side of a threshold."""
        near = np.concatenate([self.rewards(_nudged(reached, wanted, way), wanted) for way in (-1, 0, 1)])
        return bool(near.min() - 1e-4 * abs(paid) <= paid <= near.max() + 1e-4 * abs(paid))

    def _note_endings(
        self, reached: np.ndarray, wanted: np.ndarray, paid: np.ndarray, ended: np.ndarray
    ) -> None:
        seen, nearness = self._endings, _nearness(reached, wanted, paid)
        seen.nearest_going_on = float(nearness[~ended].max(initial=seen.nearest_going_on))
        if not ended.any():
            return
        seen.furthest_ending = float(nearness[ended].min(initial=seen.furthest_ending))
        arrivals = nearness[ended][nearness[ended] >= self.rewards(reached[ended], reached[ended])]
        if len(arrivals):
            earlier = math.inf if seen.furthest_arrival is None else seen.furthest_arrival
            seen.furthest_arrival = float(arrivals.min(initial=earlier))


def _nearness(reached: np.ndarray, wanted: np.ndarray, rewards: np.ndarray) -> np.ndarray:
    return np.where((reached == wanted).reshape(len(reached), -1).all(1), np.inf, rewards)


def _nudged(reached: np.ndarray, wanted: np.ndarray, way: int) -> np.ndarray:
    """The reached goals, moved by their rounding: away from the wanted ones for 1, towards them for -1."""
    if reached.dtype.kind != "f":
        return reached
    rounding = ROUNDING * np.finfo(reached.dtype).eps * np.maximum(abs(reached), abs(wanted))
    return reached + way * np.copysign(rounding, reached - wanted)


def _asked(function: Callable[..., Any] | None, reached: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Calls it for the whole batch, or row by row if it gives one answer. Replay keeps no infos to pass."""
    assert function
    if reached.dtype.kind == "u":  # unsigned integers would wrap around in a difference
        reached, wanted = reached.astype(np.int64), wanted.astype(np.int64)
    try:
        answers = np.asarray(function(reached, wanted, np.full(len(reached), {})))
    except (ValueError, TypeError, LookupError, AttributeError):
        answers = np.zeros(())
    try:
        if answers.shape != (len(reached),):
            answers = np.array([function(*pair, {}) for pair in zip(reached, wanted, strict=True)])
    except KeyError as error:
        raise EnvError(
            f"the env's {function.__name__} looks for {error} in the info, but --hindsight gives it an empty "
            "one. Put that into the goals, or leave --hindsight out."
        ) from error
    return answers.reshape(len(reached)).astype(np.float32)
