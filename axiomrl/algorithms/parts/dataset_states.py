"""Stored states for a dataset, which comes with none. The policy that learns from it works them out."""

import torch
from torch import Tensor

from axiomrl.device.staging import Tensors
from axiomrl.models.carry import Memory, carried_by
from axiomrl.models.encoders import in_eval_mode
from axiomrl.models.policy import Policy
from axiomrl.replay.store import EPISODE_END, Replay


class DatasetStates:
    """Keeps a carry for every `stride`-th row, and lets sequences start only there or with an episode.

    Carries start as zeros. Each sequence that is drawn renews the next one, so memory reaches ever further.
    """

    def __init__(self, dataset: Replay, policy: Policy, stride: int) -> None:
        self._dataset = dataset
        self._policy = policy
        self._stride = stride
        places = torch.arange(dataset.capacity, device=dataset.device)  # its episodes lie end to end
        self._begins = (dataset.rings["next"][places] == EPISODE_END).roll(1) | (places == 0)
        dataset.draw_only(self._begins | (places % stride == 0))
        # The memory's spare column is kept at zero, and stands for an episode's start.
        self._memory = Memory(policy.carried, dataset.capacity // stride + 1, places)

    @property
    def tensors(self) -> list[Tensor]:
        """What `renew` changes."""
        return list(self._memory.arrays.values())

    def at(self, starts: Tensor) -> Tensors:
        """The carry [1, N, ...] of the sequences from those places."""
        columns = torch.where(self._begins[starts], -1, starts // self._stride)
        return self._memory.carry(columns[None])

    @torch.no_grad()
    def renew(self, starts: Tensor) -> None:
        """Runs the policy from those places up to the next row that has a carry, and stores that."""
        device = next(self._policy.parameters()).device
        sequences = self._dataset.sequences(starts, self._stride)
        carry = {name: values[0].to(device) for name, values in self.at(starts).items()}
        with in_eval_mode(self._policy):
            for time, is_taken in enumerate(sequences["valid"][:-1]):
                rows = {name: sequences[name][time].to(device) for name in self._policy.layout.fields}
                carry = carried_by(self._policy.act(rows | carry, None, True).state)
                reached = starts + time + 1
                columns = torch.where(is_taken & (reached % self._stride == 0), reached // self._stride, -1)
                for name, stored in self._memory.arrays.items():
                    stored[columns] = carry[name].to(stored.device)
        for stored in self.tensors:
            stored[-1].zero_()
