"""Policies that value actions, and not only states."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from axiomrl.config.settings import ModelSettings
from axiomrl.envs.layout import Layout
from axiomrl.envs.observations import MASK_KEY
from axiomrl.models.explorers import DuelingHead, NoisyHead, SquashedHead, best_allowed
from axiomrl.models.layers import ACTIVATIONS
from axiomrl.models.policy import ActorCriticPolicy, Policy, Tensors, Trunk


class QPolicy(Policy):
    kind = "action-values"

    def __init__(self, layout: Layout, settings: ModelSettings) -> None:
        super().__init__(layout, settings)
        self.head = DuelingHead(self.actor.size, layout.actions.choice_sizes[0])

    def value(self, rows: Tensors) -> Tensor:
        values = self.head(self.actor(self.prepare(rows)))
        return values.gather(1, best_allowed(values, rows.get(MASK_KEY))).squeeze(1)


class TwinCritics(nn.Module):
    """Two MLPs on a state and an action, whose layers run as one batched product. They share any CNN."""

    def __init__(self, policy: Policy, settings: ModelSettings) -> None:
        super().__init__()
        self.trunk = Trunk(policy.all_inputs, settings.model_copy(update={"hidden": ()}))
        sizes = list(pairwise((self.trunk.size + policy.layout.actions.size, *settings.hidden, 1)))
        self.weights = nn.ParameterList(_uniform((2, before, after), before) for before, after in sizes)
        self.biases = nn.ParameterList(_uniform((2, 1, after), before) for before, after in sizes)
        self._activation = ACTIVATIONS[settings.activation](
            **{"inplace": True} if settings.activation != "tanh" else {}
        )

    def forward(self, features: Tensor, action: Tensor) -> Tensor:
        """The values [2, N], from the features of `trunk`."""
        values = torch.cat([features, action], 1).expand(2, -1, -1)
        *hidden, last = zip(self.weights.parameters(), self.biases.parameters(), strict=True)
        for weight, bias in hidden:
            values = self._activation(torch.baddbmm(bias, values, weight))
        weight, bias = last
        # The product as a row is quicker, but its transposed gradient slows the layer below by more.
        return torch.baddbmm(bias, values, weight).squeeze(2)


def _uniform(shape: tuple[int, ...], inputs: int) -> Tensor:
    """As nn.Linear starts."""
    return torch.empty(shape).uniform_(-(inputs**-0.5), inputs**-0.5)


class BoundedPolicy(Policy):
    def __init__(self, layout: Layout, settings: ModelSettings) -> None:
        super().__init__(layout, settings)
        self.critics = TwinCritics(self, settings)

    def value(self, rows: Tensors) -> Tensor:
        parts = self.prepare(rows)
        return self.critics(self.critics.trunk(parts), self.head(self.actor(parts))).amin(0)


class SquashedPolicy(BoundedPolicy):
    kind = "squashed"

    def __init__(self, layout: Layout, settings: ModelSettings) -> None:
        super().__init__(layout, settings)
        self.head = SquashedHead(self.actor.size, layout.actions.size)


class NoisyPolicy(BoundedPolicy):
    kind = "noisy"

    def __init__(self, layout: Layout, settings: ModelSettings) -> None:
        super().__init__(layout, settings)
        self.head = NoisyHead(self.actor.size, layout.actions.size, settings.initial_std)


POLICIES: dict[str, type[Policy]] = {
    each.kind: each for each in (ActorCriticPolicy, QPolicy, SquashedPolicy, NoisyPolicy)
}
