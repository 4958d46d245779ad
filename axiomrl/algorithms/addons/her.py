"""Hindsight replay (Andrychowicz et al. 2017): a goal that was reached later stands in for the wanted one."""

from collections.abc import Callable
from dataclasses import replace
from itertools import chain, repeat
from typing import Any

import numpy as np
import torch
from torch import Tensor

from axiomrl.algorithms.parts.returns import clip_rewards
from axiomrl.config.settings import Config
from axiomrl.envs.making.attributes import layers_of
from axiomrl.envs.making.maker import EnvMaker
from axiomrl.envs.spaces.layout import Layout, read_part
from axiomrl.envs.spaces.observations import ObservationPart
from axiomrl.models.policy import Policy, Tensors
from axiomrl.replay.store import Minibatch, Replay, n_step_return

ACHIEVED, DESIRED = 'observation["achieved_goal"]', 'observation["desired_goal"]'
FURTHEST = 200  # steps ahead that a goal is taken from


def needs_goals(layout: Layout) -> str:
    """A `refusal` of observations that have no goals to swap."""
    parts = {part.field: replace(part, path=(), scale=None) for part in layout.observations}
    if ACHIEVED in parts and parts[ACHIEVED] == parts.get(DESIRED):
        return ""
    return "with --hindsight needs an achieved_goal and a desired_goal of one shape in the observation"


def goal_parts(layout: Layout) -> tuple[ObservationPart, ObservationPart]:
    """The achieved goal and the desired one."""
    parts = {part.field: part for part in layout.observations}
    return parts[ACHIEVED], parts[DESIRED]


def as_desired(layout: Layout, rows: Tensors) -> Tensors:
    """The achieved goals in those rows, under the fields of the desired goal."""
    achieved, desired = ([stored.field for stored in part.with_remainders] for part in goal_parts(layout))
    goals = [rows[field] for field in achieved]
    return dict(zip(desired, chain(goals, repeat(torch.zeros_like(goals[0]))), strict=False))


def observe_goals(policy: Policy, batch: Tensors) -> None:
    """Shows the desired goal's normaliser the goals that steps led to, since those will stand in for it."""
    desired = next(source for source in policy.all_inputs if source.part.field == DESIRED)
    arrived = batch | as_desired(policy.layout, batch) | {"valid": batch["valid"].roll(1, 0)}
    desired.observe(arrived, desired.counted(arrived))


class Hindsight:
    """Replaces goals. The `compute_reward` of `env`, and any `compute_terminated`, run on the host."""

    def __init__(self, env: Any, layout: Layout) -> None:
        self._layout = layout
        self._achieved = goal_parts(layout)[0]
        self._reward, self._terminated = (
            next((getattr(layer, name) for layer in layers_of(env) if name in dir(layer)), None)
            for name in ("compute_reward", "compute_terminated")
        )

    @classmethod
    def of(cls, config: Config, layout: Layout) -> "Hindsight":
        """Makes an env of its own for those functions, which is never stepped."""
        maker = EnvMaker.of(config)
        return cls(maker.vector(1, 0, 1) if maker.native else maker.single(), layout)

    def relabelled(self, replay: Replay, starts: Tensor, drawn: Minibatch, settings: Config) -> Minibatch:
        """Gives new goals to the transitions from the places `starts`, by the paper's "future" strategy."""
        uniform = torch.rand(2, len(starts), dtype=torch.float64, device=replay.device)
        places, valid = replay.follow(starts, max(FURTHEST, settings.n_step), stop_early=True)
        goals = self._goals(replay, places[1:].gather(0, (uniform[:1] * valid.sum(0)).long())[0])
        wanted = read_part(goals, self._achieved)

        rewards, endings = [], []
        for arrivals in places[1 : settings.n_step + 1]:
            reached = read_part(self._goals(replay, arrivals), self._achieved)
            rewards.append(_asked(self._reward, reached, wanted).to(replay.device))
            if self._terminated:
                endings.append(_asked(self._terminated, reached, wanted).to(replay.device) != 0)
            else:
                endings.append(replay.rings["terminated"][arrivals])
        has_ended = torch.stack(endings).cumsum(0) > 0
        valid[1 : len(has_ended)] &= ~has_ended[:-1]
        clipped = clip_rewards(torch.stack(rewards), settings.reward_clip and float(settings.reward_clip))
        reward, discount = n_step_return(clipped, valid, float(settings.gamma))
        discount.masked_fill_(has_ended[-1], 0)

        swapped = uniform[1] < settings.hindsight_share
        of_goals = swapped.view(-1, *[1] * (wanted.ndim - 1))
        desired = as_desired(self._layout, goals)
        rows, next_rows = (
            own | {field: goal.where(of_goals, own[field]) for field, goal in desired.items()}
            for own in (drawn.rows, drawn.next_rows)
        )
        return drawn._replace(
            rows=rows,
            next_rows=next_rows,
            reward=torch.where(swapped, reward, drawn.reward),
            discount=torch.where(swapped, discount, drawn.discount),
        )

    def _goals(self, replay: Replay, places: Tensor) -> Tensors:
        return {part.field: replay.rings[part.field][places] for part in self._achieved.with_remainders}


def _asked(function: Callable[..., Any] | None, reached: np.ndarray, wanted: np.ndarray) -> Tensor:
    """Calls it for the whole batch, or row by row if it gives one answer. Replay keeps no infos to pass."""
    assert function
    if reached.dtype.kind == "u":  # unsigned integers would wrap around in a difference
        reached, wanted = reached.astype(np.int64), wanted.astype(np.int64)
    try:
        answers = np.asarray(function(reached, wanted, np.full(len(reached), {})))
    except (ValueError, TypeError, IndexError, AttributeError):
        answers = np.zeros(())
    if answers.shape != (len(reached),):
        answers = np.array([function(*pair, {}) for pair in zip(reached, wanted, strict=True)])
    return torch.as_tensor(answers.reshape(len(reached)), dtype=torch.float32)
