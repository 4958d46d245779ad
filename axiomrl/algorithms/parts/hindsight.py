"""Hindsight replay (Andrychowicz et al. 2017): a goal that was reached later stands in for the wanted one."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from axiomrl.algorithms.parts.from_replay import Minibatch
from axiomrl.algorithms.parts.returns import clip_rewards
from axiomrl.config.settings import Config
from axiomrl.envs.attributes import layers_of
from axiomrl.envs.layout import Layout
from axiomrl.envs.maker import EnvMaker
from axiomrl.replay.store import NO_NEXT, Replay

ACHIEVED, DESIRED = 'observation["achieved_goal"]', 'observation["desired_goal"]'
FURTHEST = 200  # steps ahead that a goal is taken from


def needs_goals(layout: Layout) -> str:
    """A `refusal` of observations that have no goals to swap."""
    fits = ACHIEVED in layout.fields and layout.fields[ACHIEVED] == layout.fields.get(DESIRED)
    return (
        ""
        if fits
        else "with --hindsight needs an achieved_goal and a desired_goal of one shape in the observation"
    )


class Hindsight:
    """Judges steps by the `compute_reward`, and any `compute_terminated`, of `env`, on the host."""

    def __init__(self, env: Any) -> None:
        self._reward, self._terminated = (
            next((getattr(each, name) for each in layers_of(env) if name in dir(each)), None)
            for name in ("compute_reward", "compute_terminated")
        )

    @classmethod
    def of(cls, config: Config) -> "Hindsight":
        """With an env of its own, which is never stepped."""
        maker = EnvMaker.of(config)
        return cls(maker.vector(1, 0, 1) if maker.native else maker.single())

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
        goal = rings[ACHIEVED][ahead.gather(0, (uniform[:1] * lengths).long())[0]]

        reward, discount = torch.zeros_like(drawn.reward), torch.ones_like(drawn.reward)
        for step, rows in enumerate(ahead[: settings.n_step]):
            counts, achieved = step < lengths, rings[ACHIEVED][rows]
            earned = _judged(self._reward, achieved, goal)
            reward += (
                counts * discount * clip_rewards(earned, settings.reward_clip and float(settings.reward_clip))
            )
            ended = (
                _judged(self._terminated, achieved, goal) != 0
                if self._terminated
                else rings["terminated"][rows]
            )
            discount = torch.where(counts, gamma * discount * ~ended, discount)

        swapped = uniform[1] < settings.hindsight_share
        of_goals = swapped.view(-1, *[1] * (goal.ndim - 1))
        return drawn._replace(
            rows=drawn.rows | {DESIRED: torch.where(of_goals, goal, drawn.rows[DESIRED])},
            next_rows=drawn.next_rows | {DESIRED: torch.where(of_goals, goal, drawn.next_rows[DESIRED])},
            reward=torch.where(swapped, reward, drawn.reward),
            discount=torch.where(swapped, discount, drawn.discount),
        )


def _judged(function: Callable[..., Any] | None, achieved: Tensor, desired: Tensor) -> Tensor:
    """For a whole batch, or row by row if the function gives one answer. Infos are not kept, so are empty."""
    assert function
    # Bytes would wrap around in a difference.
    reached, wanted = (
        each.cpu().numpy().astype(np.int64) if each.dtype == torch.uint8 else each.cpu().numpy()
        for each in (achieved, desired)
    )
    try:
        answers = np.asarray(function(reached, wanted, np.full(len(reached), {})))
    except (ValueError, TypeError, IndexError, AttributeError):
        answers = np.zeros(())
    if answers.shape != (len(reached),):
        answers = np.array([function(*pair, {}) for pair in zip(reached, wanted, strict=True)])
    return torch.as_tensor(answers.reshape(len(reached)), dtype=torch.float32, device=achieved.device)
