"""Hindsight replay (Andrychowicz et al. 2017): a goal that was reached later stands in for the wanted one."""

from collections.abc import Callable
from dataclasses import replace
from itertools import chain, repeat
from typing import Any

import numpy as np
import torch
from torch import Tensor

from axiomrl.algorithms.parts.from_replay import Minibatch
from axiomrl.algorithms.parts.returns import clip_rewards
from axiomrl.config.settings import Config
from axiomrl.envs.making.attributes import layers_of
from axiomrl.envs.making.maker import EnvMaker
from axiomrl.envs.spaces.layout import Layout, read_part
from axiomrl.envs.spaces.observations import ObservationPart
from axiomrl.models.policy import Policy, Tensors
from axiomrl.replay.store import NO_NEXT, Replay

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
    """Judges steps by the `compute_reward`, and any `compute_terminated`, of `env`, on the host."""

    def __init__(self, env: Any, layout: Layout) -> None:
        self._layout, self._achieved = layout, goal_parts(layout)[0]
        self._reward, self._terminated = (
            next((getattr(each, name) for each in layers_of(env) if name in dir(each)), None)
            for name in ("compute_reward", "compute_terminated")
        )

    @classmethod
    def of(cls, config: Config, layout: Layout) -> "Hindsight":
        """With an env of its own, which is never stepped."""
        maker = EnvMaker.of(config)
        return cls(maker.vector(1, 0, 1) if maker.native else maker.single(), layout)

    def relabelled(
        self, replay: Replay, places: Tensor, drawn: Minibatch, settings: Config, uniform: Tensor
    ) -> Minibatch:
        """With the paper's "future" strategy, for the rows at those places, and random numbers [2, N]."""
        rings, gamma = replay.rings, float(settings.gamma)
        path = [rings["next"][places]]
        while (
            len(path) < max(FURTHEST, settings.n_step)
            and (following := rings["next"][path[-1]]).ne(NO_NEXT).any()
        ):
            path.append(torch.where(following == NO_NEXT, path[-1], following))
        ahead = torch.stack(path)  # [steps, N]; an episode's last row repeats
        lengths = 1 + (ahead[1:] != ahead[:-1]).sum(0)
        goals = self._goals(replay, ahead.gather(0, (uniform[:1] * lengths).long())[0])
        wanted = read_part(goals, self._achieved)

        reward, discount = torch.zeros_like(drawn.reward), torch.ones_like(drawn.reward)
        for step, numbers in enumerate(ahead[: settings.n_step]):
            counts, reached = step < lengths, read_part(self._goals(replay, numbers), self._achieved)
            earned = _judged(self._reward, reached, wanted).to(reward.device)
            reward += (
                counts * discount * clip_rewards(earned, settings.reward_clip and float(settings.reward_clip))
            )
            ended = (
                _judged(self._terminated, reached, wanted).to(reward.device) != 0
                if self._terminated
                else rings["terminated"][numbers]
            )
            discount = torch.where(counts, gamma * discount * ~ended, discount)

        swapped = uniform[1] < settings.hindsight_share
        of_goals, desired = swapped.view(-1, *[1] * (wanted.ndim - 1)), as_desired(self._layout, goals)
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

    def _goals(self, replay: Replay, numbers: Tensor) -> Tensors:
        return {part.field: replay.rings[part.field][numbers] for part in self._achieved.with_remainders}


def _judged(function: Callable[..., Any] | None, reached: np.ndarray, wanted: np.ndarray) -> Tensor:
    """For a whole batch, or row by row if the function gives one answer. Infos are not kept, so are empty."""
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
