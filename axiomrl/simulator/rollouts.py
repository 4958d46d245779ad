"""Steps a simulator with the learner's policies, and writes its rollouts to tensors on their device."""

import logging
import math
from collections.abc import Callable
from contextlib import AbstractContextManager

import torch
from torch import Tensor

from axiomrl.device.staging import Tensors
from axiomrl.envs.adapters.agents import Teamwork
from axiomrl.envs.adapters.batch import final_values
from axiomrl.envs.adapters.episodes import Episodes
from axiomrl.models.encoders import in_eval_mode
from axiomrl.models.team import Team
from axiomrl.simulator.envs import SimulatorEnvs

log = logging.getLogger(__name__)

DROPPING = (
    "The simulator gives no final observation at a time-out, so the last one that it did give is taken as "
    "final: values bootstrap from that, and the one step after it is not learned from."
)
KEEPING = (
    "The simulator gives no final observation at a time-out, but pays in a special way there. So that step "
    "is learned from, and bootstraps from the value of its own observation."
)


class Rollouts:
    """`rows` holds what a slot would: [T + 1, columns, ...], and the carry before those as one row.

    The two meters time the simulator's steps, and acting.
    """

    def __init__(
        self,
        envs: SimulatorEnvs,
        team: Team,
        steps: int,
        teamwork: Teamwork,
        stepping: AbstractContextManager[None],
        acting: AbstractContextManager[None],
    ) -> None:
        envs.checks_each_step = False
        self.steps = steps
        self._envs = envs
        self._team = team
        self._teamwork = teamwork
        self._teammates = torch.from_numpy(teamwork.teammates(envs.policy_map)).to(team.device)
        self._stepping = stepping
        self._acting = acting
        self._time_outs = TimeOuts()
        self._gave_finals: list[bool] = []  # for each step of this rollout so far
        self._shown = {
            name: values.expand(steps + 1, *values.shape).clone() for name, values in envs.empty_row().items()
        }
        shapes = {"action": (envs.policy_map.action_size,), "log_prob": (), "reward": ()}
        shapes |= {name: shape for name, (shape, _) in team.extra_fields.items()}
        columns = len(envs.observed)
        decided = {
            name: torch.zeros(steps + 1, columns, *shape, device=team.device)
            for name, shape in shapes.items()
        }
        self.rows = self._shown | decided
        self._views = [{name: values[row] for name, values in self.rows.items()} for row in range(steps + 1)]
        self.rows |= {name: values[None].clone() for name, values in team.memory.carry().items()}

    @property
    def is_under_way(self) -> bool:
        """Whether a rollout has paused."""
        return 0 < len(self._gave_finals) < self.steps

    def restart(self) -> None:
        """Starts every env anew. The rollout under way, if any, is dropped."""
        for name, values in self._envs.start().items():
            self._shown[name][-1] = values
        self._gave_finals = []

    def collect(self, should_pause: Callable[[], bool]) -> Episodes | None:
        """Steps until the rollout is whole, and returns its episodes. After a pause it goes on."""
        if not self.is_under_way:
            self._begin()
        try:
            with in_eval_mode(*self._team.policies):
                while len(self._gave_finals) < self.steps:
                    self._step(self._views[len(self._gave_finals)], self._views[len(self._gave_finals) + 1])
                    if self.is_under_way and should_pause():
                        return None
        except Exception:
            self._refuse_bad_values()  # a bad value is the likelier cause, if there is one
            raise
        with self._stepping:  # a GPU's work is first waited for here
            self._refuse_bad_values()
        by_env = self.rows["reward"].view(self.steps + 1, len(self._envs.envs), -1)
        if self._envs.resets_in_step and not all(self._gave_finals):
            self._end_unseen_time_outs(by_env)
        if self._teamwork.share:
            by_env.copy_(torch.add(*self._teamwork.split(by_env, torch.ones_like(by_env), self._teammates)))
        return self._envs.book.close()

    def _begin(self) -> None:
        for values in self._shown.values():
            values[0] = values[-1]
        for name, values in self._team.memory.carry().items():
            self.rows[name][0] = values
        self._first_step = self._envs.calls.steps
        self._gave_finals = []

    def _step(self, row: Tensors, next_row: Tensors) -> None:
        with self._acting:
            decided = self._team.act(row)
            torch._foreach_copy_([row[name] for name in decided], list(decided.values()))
        with self._stepping:
            row["reward"].copy_(self._envs.step(row["action"], next_row).reward)
        self._gave_finals.append(self._envs.gave_finals)

    def _refuse_bad_values(self) -> None:
        """A step that gave no final observations first gets those that it was taken on."""
        if unseen := [step for step, gave in enumerate(self._gave_finals) if not gave]:
            for name, finals in final_values(self._shown).items():
                finals[1:][unseen] = self._shown[name][unseen]
        count = len(self._gave_finals) + 1
        rows = {name: values[:count].flatten(0, 1) for name, values in self._shown.items()}
        self._envs.refuse_bad_values(rows, self.rows["reward"].roll(1, 0)[:count].flatten(), self._first_step)

    def _end_unseen_time_outs(self, rewards: torch.Tensor) -> None:
        """Takes the observation before a time-out as final, where the simulator gave none after it.

        An episode of one step has nothing but that row, so it keeps it.
        """
        first, final = self.rows["episode_start"], self.rows["final"]
        is_unseen = first[1:] & ~self.rows["terminated"][1:] & ~first.new_tensor(self._gave_finals)[:, None]
        if self._time_outs.may_drop(rewards, is_unseen[:, :: rewards.shape[2]]):
            final[:-1] |= is_unseen & ~first[:-1]


class TimeOuts:
    """Leaving such a step out gives the exact values of a time limit that is one step shorter.

    That would lose a reward that is paid only at the limit. Once one is seen, the steps are kept.
    """

    def __init__(self) -> None:
        self._lowest, self._highest = math.inf, -math.inf  # of the other steps' rewards
        self._notice = ""

    def may_drop(self, rewards: Tensor, is_unseen: Tensor) -> bool:
        """For rewards [T + 1, envs, agents], and flags [T, envs] of such time-outs. Says its choice once."""
        if self._notice == KEEPING:
            return False
        signed = torch.stack([rewards[:-1].amax(2), -rewards[:-1].amin(2)])
        tops = [torch.where(each, signed, -math.inf).amax((1, 2)) for each in (~is_unseen, is_unseen)]
        highest, negated, highest_there, negated_there = torch.cat(tops).tolist()
        self._lowest, self._highest = min(self._lowest, -negated), max(self._highest, highest)
        if highest_there == -math.inf:
            return True
        margin = self._highest - self._lowest
        is_special = (
            margin >= 0
            and not self._lowest - margin <= -negated_there <= highest_there <= self._highest + margin
        )
        if self._notice != (notice := KEEPING if is_special else DROPPING):
            log.info(notice)
            self._notice = notice
        return not is_special
