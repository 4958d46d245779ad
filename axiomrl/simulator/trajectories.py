"""Turns a simulator's rollouts into the learner's batches."""

import numpy as np
import torch
from torch import Tensor

from axiomrl.device.staging import Tensors
from axiomrl.simulator.final_rows import SpareRows, with_final_rows
from axiomrl.simulator.rollouts import Rollouts
from axiomrl.simulator.time_outs import TimeOuts


class Trajectories:
    """Gives batches of `width` columns. Usually that is one rollout, which then is not copied to a queue."""

    def __init__(self, rollouts: Rollouts, width: int, team_reward: float = 0) -> None:
        self._team_reward = team_reward
        self._rollouts, self._width = rollouts, width
        self._queued: Tensors = {}
        self._versions = np.zeros(0, np.int64)  # that acted in each queued column
        self._time_outs = TimeOuts()
        self._spare_on_gpu = SpareRows(rollouts.steps)

    @property
    def ready(self) -> bool:
        """Whether a whole batch is queued."""
        return len(self._versions) >= self._width

    def add(self, lengths: Tensor, version: int) -> None:
        """Queues the rollout that is whole now. `lengths` [T, envs] are its episodes' so far."""
        rollouts = self._rollouts
        columns = len(rollouts.first_state)
        fresh = rollouts.fields | {
            "version": torch.full((rollouts.steps + 1, columns), version, device=lengths.device),
            "ended": rollouts.by_column(rollouts.ended),
            "terminated": rollouts.by_column(rollouts.terminated),
            "column": torch.arange(columns, device=lengths.device)[None],
        }
        if self._team_reward:
            own = rollouts.rewards
            fresh["reward"] = own.lerp(own.mean(2, keepdim=True), self._team_reward).flatten(1)
        fresh |= {"state": rollouts.first_state[None]} if rollouts.first_state.shape[1] else {}
        fresh |= (
            {} if rollouts.resets_next_step else {"final_row": rollouts.by_column(self._final_rows(lengths))}
        )
        if columns != self._width:
            fresh = {
                name: torch.cat([self._queued.get(name, each[:, :0]), each], 1)
                for name, each in fresh.items()
            }
        self._queued, self._versions = fresh, np.append(self._versions, np.full(columns, version))

    def take(self) -> tuple[Tensors, np.ndarray, int]:
        """A batch, the version that acted in each of its columns, and how many steps the envs made in it."""
        fields = {name: each[:, : self._width] for name, each in self._queued.items()}
        self._queued = {name: each[:, self._width :] for name, each in self._queued.items()}
        versions, self._versions = np.split(self._versions, [self._width])
        of_columns = {name: fields.pop(name) for name in ("state", "column") if name in fields}
        ended = fields.pop("ended")
        if self._rollouts.resets_next_step:
            batch, steps = fields | {"final": ended}, int((~ended[:-1]).sum())
        else:
            final_row, steps = fields.pop("final_row"), ended[1:].numel()
            spare = self._spare_rows(ended[1:] & (final_row >= 0))
            batch = with_final_rows(
                fields, ended[1:], final_row, spare, pad_at_end=self._rollouts.is_recurrent
            )
        valid = torch.nn.functional.pad(~batch["final"][:-1], (0, 0, 0, 1))
        return batch | of_columns | {"valid": valid}, versions, steps

    def _final_rows(self, lengths: Tensor) -> Tensor:
        """For each step [T, envs], as `with_final_rows` takes it: where its final observation would be."""
        rollouts = self._rollouts
        steps = torch.arange(rollouts.steps, device=lengths.device)[:, None]
        has_finals = torch.tensor(rollouts.has_finals, device=lengths.device)[:, None]
        # Without one, a termination needs none, and an episode of one step has nothing but its own row.
        is_unseen = rollouts.ended[1:] & ~rollouts.terminated[1:] & ~has_finals
        is_dropped = is_unseen & (lengths > 1) & self._time_outs.may_drop(rollouts.rewards, is_unseen)
        return torch.where(is_dropped, -1, steps + has_finals * (rollouts.steps + 1))

    def _spare_rows(self, needs_row: Tensor) -> int:
        most = int(needs_row.sum(0).max())
        return most if needs_row.is_cpu else self._spare_on_gpu.for_batch(most)
