"""Steps a simulator, and writes its rollouts to tensors on the learner's device. No step waits for that."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import torch
from gymnasium.vector import AutoresetMode
from torch import Tensor

from axiomrl.envs.adapters.autoreset import final_observations, is_one_per_env
from axiomrl.envs.spaces.nests import pick
from axiomrl.models.encoders import in_eval_mode
from axiomrl.shared.messages import Fault, FaultError
from axiomrl.simulator.acting import Acting
from axiomrl.simulator.arrays import CastCheck, converter_for, copy_checked, copy_flags
from axiomrl.simulator.calls import Calls
from axiomrl.simulator.episodes import Episodes, Totals
from axiomrl.simulator.infos import Infos
from axiomrl.simulator.rows import RowWriter, find_bad_value, find_not_finite


class Meters(NamedTuple):
    """What times the simulator's steps, and acting."""

    stepping: AbstractContextManager[None] = nullcontext()
    acting: AbstractContextManager[None] = nullcontext()


class Rollouts:
    """`fields` holds rows [T + 1, envs x agents, ...], and `ended` and `terminated` [T + 1, envs].

    Those flags are of the step that led to a row. Unless resets come on the next step, an observation's
    fields have T more rows, for the final observations of the steps that `has_finals` lists.
    """

    def __init__(
        self,
        env: Any,
        autoreset: AutoresetMode,
        acting: Acting,
        steps: int,
        calls: Calls,
        meters: Meters,
        summed: tuple[str, ...] = (),
    ) -> None:
        self._env, self._autoreset, self._acting, self._calls, self._meters = (
            env,
            autoreset,
            acting,
            calls,
            meters,
        )
        self.steps, self.resets_next_step = steps, autoreset is AutoresetMode.NEXT_STEP
        policy_map, device, columns = acting.policy_map, acting.device, acting.columns
        self._agents = list(policy_map.agents)
        self.envs = envs = columns // (len(self._agents) or 1)

        rows = steps + 1 + (0 if self.resets_next_step else steps)
        self._observed = {
            name: torch.from_numpy(blank).to(device).expand(rows, columns, *blank.shape[1:]).clone()
            for name, blank in policy_map.empty_rows(1).items()
        }
        shapes = {"action": (policy_map.action_size,), "log_prob": (), "reward": ()}
        shapes |= {name: shape for name, (shape, _) in acting.extra_fields.items()}
        decided = {
            name: torch.zeros(steps + 1, columns, *shape, device=device) for name, shape in shapes.items()
        }
        self.fields = self._observed | decided
        self.ended, self.terminated = torch.zeros(2, steps + 1, envs, dtype=torch.bool, device=device)
        size, self.is_recurrent = acting.policies[0].state_size, acting.policies[0].actor.core is not None
        self._state, self.first_state = torch.zeros(2, columns, size, device=device)

        state = {"state": self._state} if size else {}
        observed = [{name: each[row] for name, each in self._observed.items()} for row in range(rows)]
        self._losses = CastCheck()
        self._stacks = [self._observed[name] for name in policy_map.stacked_fields]
        newest = [row | {name: row[name][:, -1] for name in policy_map.stacked_fields} for row in observed]
        of_frames = policy_map.stacked(1)
        self._writers = [RowWriter(of_frames, row, self._losses) for row in newest]
        self._inputs = [row | state for row in observed[:steps]]
        self._outputs = [{name: each[row] for name, each in decided.items()} | state for row in range(steps)]
        self.rewards = decided["reward"].view(steps + 1, envs, -1)
        self.episodes, self.infos = Episodes(envs, columns // envs, device), Infos(envs, summed)
        self.has_finals: list[bool] = []  # one for each step of this rollout so far

    def reset(self, seed: int) -> None:
        """Starts every env anew. The rollout under way, if any, is dropped."""
        with self._calls.calling():
            observation, info = self._env.reset(seed=seed)
            self._writers[self.steps].write(observation, info)
            first_path = self._acting.policy_map.layouts[0].observations[0].path
            self._convert = converter_for(pick(observation, (*self._agents[:1], *first_path)))
        for each in (self.ended, self.terminated, self._state):
            each.zero_()
        for stacks in self._stacks:
            stacks[self.steps, :, :-1] = stacks[self.steps, :, -1:]
        self.episodes.restart()
        self.infos.restart()
        self.has_finals = []

    def collect(self, should_pause: Callable[[], bool] = bool) -> Totals | None:
        """Steps until the rollout is whole, and returns its episodes' totals. After a pause it goes on."""
        if not self.is_under_way:
            self._begin()
        try:
            with in_eval_mode(*self._acting.policies):
                while len(self.has_finals) < self.steps:
                    self._step(len(self.has_finals))
                    if len(self.has_finals) < self.steps and should_pause():
                        return None
        except Exception:
            with self._calls.calling():  # a bad value is the likelier cause, if there is one
                self._refuse_bad_values()
            raise
        with self._meters.stepping, self._calls.calling():  # a GPU's work is first waited for here
            self._refuse_bad_values()
        acted = ~self.ended[:-1] if self.resets_next_step else torch.ones_like(self.ended[1:])
        return self.episodes.add(self.rewards[:-1], acted, self.ended[1:] & acted)

    @property
    def is_under_way(self) -> bool:
        """Whether a rollout has paused."""
        return 0 < len(self.has_finals) < self.steps

    def by_column(self, flags: Tensor) -> Tensor:
        """Flags [T, envs] for each of those envs' agents."""
        return flags.repeat_interleave(len(self._agents), 1) if self._agents else flags

    def _begin(self) -> None:
        for rows in (*self._observed.values(), self.ended, self.terminated):
            rows[0] = rows[self.steps]
        self.first_state.copy_(self._state)
        self.infos.clear()
        self._first_step = self._calls.steps
        self.has_finals = []

    def _step(self, row: int) -> None:
        with self._meters.acting:
            action = self._acting.act(self._inputs[row], self._outputs[row], self._convert)
        with self._meters.stepping, self._calls.calling(is_step=True):
            observation, reward, terminated, truncated, info = self._env.step(action)
            for place, earned in enumerate([reward[agent] for agent in self._agents] or [reward]):
                copy_checked(self.rewards[row, :, place], earned, "the reward")
            ended = self.ended[row + 1]
            copy_flags(self.terminated[row + 1], terminated, "terminated")
            copy_flags(ended, truncated, "truncated")
            ended |= self.terminated[row + 1]
            self.infos.add(row, info, ended, self.ended[row] if self.resets_next_step else None)
            self.has_finals.append(self._observe(row, observation, info))
        if self._state.shape[1] or self._stacks:
            self._carry_memory(row, self.ended[row] if self.resets_next_step else ended)

    def _carry_memory(self, row: int, starts_anew: Tensor) -> None:
        """Gives the rows after that one their earlier frames, and clears the state of new episodes."""
        if self._state.shape[1]:
            self._state.view(self.envs, -1).masked_fill_(starts_anew[:, None], 0)
        for stacks in self._stacks:
            is_first = self.by_column(starts_anew[None]).view(-1, *[1] * (stacks.ndim - 2))
            stacks[row + 1, :, :-1] = torch.where(is_first, stacks[row + 1, :, -1:], stacks[row, :, 1:])
            if self.has_finals[row]:
                stacks[self.steps + 1 + row, :, :-1] = stacks[row, :, 1:]

    def _observe(self, row: int, observation: Any, info: Mapping[str, Any]) -> bool:
        """Writes what that step showed. Returns whether final observations were among it."""
        finals, final_info = final_observations(info), info.get("final_info")
        if self._autoreset is AutoresetMode.DISABLED:
            return self._reset_those_that_ended(row, observation, info)
        self._writers[row + 1].write(observation, info)
        if finals is None:
            return False
        if self.resets_next_step:
            cause = f"{self._calls.name} gives final observations in its info, so it resets in the same step"
            raise FaultError(Fault(f"{cause}; add --autoreset same-step."))
        # Where the final info has no mask, this step's own is the best guess, as it is for workers.
        writer, infos = (
            self._writers[self.steps + 1 + row],
            {**info, **final_info} if isinstance(final_info, Mapping) else info,
        )
        if is_one_per_env(finals):
            writer.write(observation, infos)
            writer.write_listed(finals)
        else:
            writer.write(finals, infos)
        return True

    def _reset_those_that_ended(self, row: int, observation: Any, info: Mapping[str, Any]) -> bool:
        """The host must know which did, so this mode waits for the device at each step."""
        ended, final = self.ended[row + 1], self.steps + 1 + row
        if not (mask := ended.cpu().numpy().copy()).any():
            self._writers[row + 1].write(observation, info)
            return False
        self._writers[final].write(observation, info)
        self._writers[row + 1].write(*self._env.reset(options={"reset_mask": mask}))
        going_on = ~self.by_column(ended[None])[0]
        for rows in self._observed.values():
            rows[row + 1, going_on] = rows[final, going_on]
        return True

    def _refuse_bad_values(self) -> None:
        """Raises the simulator's fault for the first in the rollout so far."""
        self._losses.refuse()
        made, ended = len(self.has_finals), self.by_column(self.ended[1:])
        rows = len(self._writers)
        counted = ended.new_zeros(rows, ended.shape[1])
        counted[: made + 1] = True
        if any(self.has_finals):
            counted[self.steps + 1 :][:made] = ended[:made] & ended.new_tensor(self.has_finals)[:, None]
        rewards = self.fields["reward"].roll(1, 0)[..., None]  # each in the row that its step led to
        found = find_bad_value(self._acting.policy_map, self._observed, counted)
        if found := found or find_not_finite(rewards, counted[: self.steps + 1], "the reward"):
            row, column, what = found
            step = self._first_step + (row if row <= self.steps else row - self.steps)
            env = column * self.envs // self._acting.columns
            raise self._calls.failure(
                Fault(f"env {env} of {self._calls.name} returned {what} at its step {step}")
            )
