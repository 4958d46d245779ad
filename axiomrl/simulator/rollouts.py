"""Steps a simulator with the learner's policies, and writes its rollouts to tensors on their device."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager

import torch

from axiomrl.device.staging import Tensors
from axiomrl.envs.adapters.agents import Teamwork
from axiomrl.envs.adapters.batch import final_values
from axiomrl.envs.adapters.episodes import Episodes
from axiomrl.models.carry import STAND_IN
from axiomrl.models.encoders import in_eval_mode
from axiomrl.models.team import Team
from axiomrl.simulator.envs import SimulatorEnvs

log = logging.getLogger(__name__)

NO_FINALS = (
    "The simulator gives no final observation at a time-out, so that step bootstraps from its own value, as "
    "in rsl_rl. If the time limit is a true end of the task, give --finite-horizon."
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
        self._has_said_no_finals = False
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
        if envs.resets_in_step and team.memory.arrays:
            self.rows[STAND_IN] = torch.zeros_like(self.rows["final"])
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
        if self._envs.resets_in_step:
            self._note_stand_ins()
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

    def _note_stand_ins(self) -> None:
        """Flags the rows whose final observations are only those that their steps were taken on."""
        if STAND_IN in self.rows:
            self.rows[STAND_IN].zero_()
        if not (unseen := [step + 1 for step, gave in enumerate(self._gave_finals) if not gave]):
            return
        if STAND_IN in self.rows:
            self.rows[STAND_IN][unseen] = True
        if not self._has_said_no_finals:
            timed_out = self.rows["episode_start"] & ~self.rows["terminated"]
            if timed_out[unseen].any():
                log.info(NO_FINALS)
                self._has_said_no_finals = True
