"""Policies that value actions, and not only states."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from axiomrl.config.settings import ModelSettings
from axiomrl.envs.spaces.layout import Layout
from axiomrl.envs.spaces.observations import MASK_KEY
from axiomrl.models.constants import NORM_EPSILON
from axiomrl.models.dense import ACTIVATIONS
from axiomrl.models.heads.explorers import DeterministicHead, DuelingHead, SquashedHead, best_allowed
from axiomrl.models.policy import ActorCriticPolicy, Policy, Tensors, Trunk
from axiomrl.models.value_scales import RewardUnit


class QPolicy(Policy):
    """Gives a value for each option of one Discrete action, and takes the best."""

    kind = "action-values"

    def __init__(self, layout: Layout, settings: ModelSettings) -> None:
        super().__init__(layout, settings)
        self.head = DuelingHead(self.actor.size, layout.actions.choice_sizes[0])
        self.reward_unit = RewardUnit()

    def value(self, rows: Tensors) -> Tensor:
        values = self.head(self.actor.step(self.prepare(rows), rows)[0])
        return self.reward_unit.restore(values.gather(1, best_allowed(values, rows.get(MASK_KEY))).squeeze(1))

    def forward(self, batch: Tensors) -> Tensor:
        """The action values [T, B, options] of rows [T, B, ...], in the units of `reward_unit`."""
        parts = self.prepare({name: batch[name].flatten(0, 1) for name in self.layout.fields})
        return self.head(self.actor.unroll(parts, batch)).unflatten(0, batch["final"].shape)


class TwinCritics(nn.Module):
    """Two MLPs on a state and an action, whose layers run as one batched product. They share a trunk."""

    def __init__(self, policy: Policy, settings: ModelSettings, outputs: int = 1, count: int = 2) -> None:
        """With a `count` other than 2, that takes the place of 2 in every shape."""
        super().__init__()
        settings = settings.of_critic()
        self.trunk = Trunk(policy.all_inputs, settings.model_copy(update={"hidden": ()}), policy.state_size)
        sizes = list(pairwise((self.trunk.size + policy.layout.actions.size, *settings.hidden, outputs)))
        self.weights = nn.ParameterList(_uniform((count, before, after), before) for before, after in sizes)
        self.biases = nn.ParameterList(_uniform((count, 1, after), before) for before, after in sizes)
        self._activation = settings.activation
        self._has_norms = settings.critic_layer_norm

    def forward(self, features: Tensor, action: Tensor) -> Tensor:
        """The values [2, N], or [2, N, outputs] where there are several, from the features of `trunk`."""
        return self._values(features, action, self.weights.parameters(), self.biases.parameters())

    def judge(self, features: Tensor, action: Tensor) -> Tensor:
        """The values that `forward` gives, with a gradient for the action alone."""
        weights, biases = (map(Tensor.detach, own.parameters()) for own in (self.weights, self.biases))
        return self._values(features.detach(), action, weights, biases)

    def value_parameters(self) -> list[Tensor]:
        """The last layer, which the values are proportional to."""
        return [self.biases[-1], self.weights[-1]]

    def _values(
        self, features: Tensor, action: Tensor, weights: Iterable[Tensor], biases: Iterable[Tensor]
    ) -> Tensor:
        values = torch.cat([features, action], 1).expand(len(self.weights[0]), -1, -1)
        *hidden, last = zip(weights, biases, strict=True)
        for weight, bias in hidden:
            values = torch.baddbmm(bias, values, weight)
            if self._has_norms:  # with no gain, which the next layer's weights stand in for
                values = nn.functional.layer_norm(values, values.shape[-1:], eps=NORM_EPSILON)
            values = ACTIVATIONS[self._activation](values)
        weight, bias = last
        if weight.shape[2] > 1:
            return torch.baddbmm(bias, values, weight)
        return (values * weight.mT).sum(2) + bias.squeeze(2)  # a product with one column is slower


def _uniform(shape: tuple[int, ...], inputs: int) -> Tensor:
    """Random weights, drawn as nn.Linear draws its own."""
    return torch.empty(shape).uniform_(-(inputs**-0.5), inputs**-0.5)


class BoundedPolicy(Policy):
    """An actor of Box actions from -1 to 1, with twin critics."""

    def __init__(self, layout: Layout, settings: ModelSettings) -> None:
        super().__init__(layout, settings)
        self.critics = self.make_critics(settings)
        self.reward_unit = RewardUnit()
        if self.actor.core:
            self.state_size = self.critics.trunk.span.stop

    def make_critics(self, settings: ModelSettings) -> Any:
        """Returns TwinCritics, or any module that has their methods."""
        return TwinCritics(self, settings)

    def value(self, rows: Tensors) -> Tensor:
        parts = self.prepare(rows)
        if self.actor.core:
            features, own = (trunk.step(parts, rows)[0] for trunk in (self.critics.trunk, self.actor))
        else:
            features, own = self.critics.trunk(parts), self.actor(parts)
        return self.reward_unit.restore(self.critics(features, self.head(own)).amin(0))

    def further_states(self, parts: Tensors, rows: Tensors) -> list[Any]:
        return [self.critics.trunk.step(parts, rows)[1]]


class SquashedPolicy(BoundedPolicy):
    """SAC's policy: a Gaussian that tanh squashes into the bounds."""

    kind = "squashed"

    def __init__(self, layout: Layout, settings: ModelSettings) -> None:
        super().__init__(layout, settings)
        self.head = SquashedHead(self.actor.size, layout.actions.size, settings.squash == "clip")


class DeterministicPolicy(BoundedPolicy):
    """TD3's policy: one action for each state, with noise while it explores."""

    kind = "noisy"

    def __init__(self, layout: Layout, settings: ModelSettings) -> None:
        super().__init__(layout, settings)
        self.head = DeterministicHead(
            self.actor.size, layout.actions.size, settings.initial_std, settings.squash == "clip"
        )


POLICIES: dict[str, type[Policy]] = {
    policy.kind: policy for policy in (ActorCriticPolicy, QPolicy, SquashedPolicy, DeterministicPolicy)
}
