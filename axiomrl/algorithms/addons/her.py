"""Hindsight replay (Andrychowicz et al. 2017): a goal that was reached later stands in for the wanted one."""

from dataclasses import asdict, replace
from functools import cached_property
from itertools import chain, repeat
from typing import Any

import numpy as np
import torch
from torch import Tensor

from axiomrl.algorithms.addons.addon import ReplayAddon
from axiomrl.algorithms.addons.goal_rules import Endings, GoalRules
from axiomrl.algorithms.parts.base import Algorithm
from axiomrl.algorithms.parts.returns import clip_rewards
from axiomrl.config.settings import Config
from axiomrl.envs.making.attributes import set_attributes
from axiomrl.envs.making.maker import EnvMaker
from axiomrl.envs.spaces.layout import Layout, read_part
from axiomrl.envs.spaces.nests import as_numpy
from axiomrl.envs.spaces.observations import ObservationPart
from axiomrl.models.policy import Tensors
from axiomrl.replay.store import Minibatch, Replay, n_step_return

ACHIEVED, DESIRED = 'observation["achieved_goal"]', 'observation["desired_goal"]'
FURTHEST = 200  # steps ahead that a goal is taken from


def needs_goals(layout: Layout) -> str:
    """A `refusal` of observations that have no goals to swap."""
    parts = {part.field: replace(part, path=(), scale=None) for part in layout.observations}
    if ACHIEVED in parts and parts[ACHIEVED] == parts.get(DESIRED):
        return "" if parts[DESIRED].is_read else "with --hindsight needs desired_goal among the --obs-keys"
    if {ACHIEVED, DESIRED} <= parts.keys() and parts[ACHIEVED].keeps_integers != parts[
        DESIRED
    ].keeps_integers:
        return "with --hindsight needs both goals among the --embed-keys or --raw-keys, or neither"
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


class Hindsight:
    """Replaces goals. The `compute_reward` of `env`, and any `compute_terminated`, run on the host."""

    def __init__(self, env: Any, layout: Layout, endings: Endings | None = None) -> None:
        self._layout = layout
        self._achieved, self._desired = goal_parts(layout)
        self._env, self._endings = env, endings or Endings()
        self._rules = GoalRules(env, self._endings)
        self._newest_attribute = 0
        self._settled_at: int | None = None  # the version from which every env has that attribute too

    def take_attributes(self, attributes: dict[str, tuple[int, Any]], version: int) -> None:
        """Gives its env what callbacks have set on the others, each with its number, at that version."""
        if fresh := {name: own for name, own in attributes.items() if own[0] > self._newest_attribute}:
            set_attributes(self._env, {name: value for name, (_, value) in fresh.items()})
            self._newest_attribute = max(number for number, _ in fresh.values())
            self._settled_at = version + 2

    def check(self, batch: Tensors) -> None:
        """Raises EnvError unless relabelling trajectories with their own goals gives what the env gave."""
        if (valid := as_numpy(batch["valid"])[:-1]).any():
            if self._settled_at and as_numpy(batch["version"])[0, valid.any(0)].min() >= self._settled_at:
                self._settled_at = None
                vars(self._endings).update(asdict(Endings()))  # which may have moved with the attributes
            reached, wanted = (read_part(batch, part) for part in (self._achieved, self._desired))
            paid, ended = as_numpy(batch["reward"])[:-1], as_numpy(batch["terminated"])[1:]
            if self._settled_at:
                self._rules.follow(*(rows[valid] for rows in (reached[1:], wanted[1:], paid, ended)))
            else:
                self._rules.check(
                    *(rows[valid] for rows in (reached[1:], wanted[:-1], wanted[1:], paid, ended))
                )

    def relabelled(self, replay: Replay, starts: Tensor, drawn: Minibatch, settings: Config) -> Minibatch:
        """Gives new goals to the transitions from the places `starts`, by the paper's "future" strategy."""
        uniform = torch.rand(2, len(starts), dtype=torch.float64, device=replay.device)
        places, valid = replay.follow(starts, max(FURTHEST, settings.n_step), stop_early=True)
        goals = _stored(replay, self._achieved, places[1:].gather(0, (uniform[:1] * valid.sum(0)).long())[0])
        wanted = read_part(goals, self._achieved)

        rewards, endings = [], []
        for arrivals in places[1 : settings.n_step + 1]:
            reached = read_part(_stored(replay, self._achieved, arrivals), self._achieved)
            paid = self._rules.rewards(reached, wanted)
            ends = self._rules.ends(reached, wanted, paid) | self._ends_anyway(replay, arrivals, reached)
            rewards.append(torch.from_numpy(paid).to(replay.device))
            endings.append(torch.from_numpy(ends).to(replay.device))
        has_ended = torch.stack(endings).cumsum(0) > 0
        valid[1 : len(has_ended)] &= ~has_ended[:-1]
        clipped = clip_rewards(torch.stack(rewards), settings.reward_clip and float(settings.reward_clip))
        reward, discount = n_step_return(clipped, valid[: len(clipped)], float(settings.gamma))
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

    def _ends_anyway(self, replay: Replay, places: Tensor, reached: np.ndarray) -> np.ndarray:
        """Flags the endings that their own goal does not explain, such as a fall. Any goal keeps those."""
        ended = as_numpy(replay.rings["terminated"][places]).copy()
        if ended.any():
            own = reached[ended], read_part(_stored(replay, self._desired, places), self._desired)[ended]
            ended[ended.copy()] = ~self._rules.ends(*own, self._rules.rewards(*own))
        return ended


class HindsightReplay(ReplayAddon):
    """Joins `Hindsight` to an algorithm's update."""

    draws_on_host = True

    def __init__(self, algorithm: Algorithm) -> None:
        self._algorithm = algorithm
        self._env_settings = algorithm.settings
        self._endings = Endings()

    @cached_property
    def _hindsight(self) -> Hindsight:
        """Has an env of its own, which is never stepped. Only a process that learns needs to make it."""
        maker = EnvMaker.of(self._env_settings)
        env = maker.vector(1, 0, 1) if maker.native else maker.single()
        return Hindsight(env, self._algorithm.policy.layout, self._endings)

    def to_store(self, batch: Tensors, progress: float) -> Tensors:
        self._hindsight.check(batch)
        return batch

    def observe(self, batch: Tensors) -> None:
        """Shows the desired goal's normaliser the achieved goals too, since they will take its place."""
        policy = self._algorithm.policy
        desired = next(source for source in policy.all_inputs if source.part.field == DESIRED)
        arrived = batch | as_desired(policy.layout, batch) | {"valid": batch["valid"].roll(1, 0)}
        desired.observe(arrived, desired.counted(arrived))

    def drawn(self, replay: Replay, places: Tensor, minibatch: Minibatch) -> Minibatch:
        return self._hindsight.relabelled(replay, places, minibatch, self._algorithm.settings)

    def take_env_attributes(self, attributes: dict[str, tuple[int, Any]], version: int) -> None:
        self._hindsight.take_attributes(attributes, version)

    def state_dict(self) -> dict[str, Any]:
        return {"endings": asdict(self._endings)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self._endings).update(state.get("endings", {}))


def _stored(replay: Replay, goal: ObservationPart, places: Tensor) -> Tensors:
    return {part.field: replay.rings[part.field][places] for part in goal.with_remainders}
