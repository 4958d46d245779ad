"""Keeps the critics of a replay algorithm in step with the size of the env's rewards.

Two things can move: the unit by which rewards are divided, and the range of a distributional critic's atoms.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from axiomrl.models.heads.atoms import Atoms
from axiomrl.models.policy import Tensors
from axiomrl.models.value_scales import RewardUnit


class CriticScales:
    """Finds the critics in a policy, and in the algorithm's `private` networks such as its targets."""

    def __init__(self, policy: nn.Module, private: nn.Module) -> None:
        self.unit: RewardUnit | None = getattr(policy, "reward_unit", None)
        self._policy = policy
        self._private = private

    def use_env_units(self) -> None:
        """Sets the unit to 1 and keeps the policy's values, which may come from a run that scaled rewards."""
        if self.unit is not None:
            _multiply_values(_critics_in(self._policy), self.unit.size)
            self.unit.size.fill_(1)

    def follow(self, rewards: Tensor, weights: Tensor) -> None:
        """Moves the unit towards the size of these rewards [N], and rescales the critics to match."""
        assert self.unit is not None
        _multiply_values(self._critics, self.unit.rescale(rewards, weights))

    def statistics(self) -> Tensors:
        return {"shortfall": self._atoms[0].shortfall} if self._atoms else {}

    @torch.no_grad()
    def review(self, statistics: dict[str, float]) -> None:
        """Widens the atoms if the targets have outgrown them. It takes its own statistic out of the log."""
        if statistics.pop("shortfall", 0) > 1:
            own, *copies = self._atoms
            if own.widen():
                torch._foreach_zero_(list(chain(*(critic.value_parameters() for critic in self._critics))))
            for copy in copies:
                copy.load_state_dict(own.state_dict())

    @cached_property
    def _critics(self) -> list[Any]:
        """Found on first use, since an algorithm makes its target networks after this object."""
        return _critics_in(self._policy, self._private)

    @cached_property
    def _atoms(self) -> list[Atoms]:
        return [critic.atoms for critic in self._critics if getattr(critic, "atoms", None)]


def _critics_in(*networks: nn.Module) -> list[Any]:
    """The modules of these networks that output values, each once and in order."""
    modules = dict.fromkeys(module for network in networks for module in network.modules())
    return [module for module in modules if hasattr(module, "value_parameters")]


def _multiply_values(critics: list[Any], factor: Tensor) -> None:
    for tensor in _in_value_units(critics):
        tensor.detach().mul_(factor)


def _in_value_units(critics: list[Any]) -> Iterator[Tensor]:
    for critic in critics:
        atoms = getattr(critic, "atoms", None)
        yield from atoms.in_value_units if atoms else critic.value_parameters()
