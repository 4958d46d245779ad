"""A reward for steps that a discriminator takes for a dataset's.

It judges an observation with its action, as in GAIL (Ho and Ermon 2016), or with the next observation, as in
AMP (Peng et al. 2021). Both have GAIL's loss and reward, and AMP's penalty on the gradient.
"""

from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from axiomrl.algorithms.addons.addon import Addon, trainable_encoder
from axiomrl.algorithms.addons.side_critic import strided_rows
from axiomrl.algorithms.parts.base import Algorithm
from axiomrl.algorithms.parts.optimizer import Optimizer
from axiomrl.device.collectives import share_of_mean, summed
from axiomrl.models.dense import MLP
from axiomrl.models.inputs import LastActionInput, prepared
from axiomrl.models.policy import Policy, Tensors
from axiomrl.models.value_scales import RewardUnit
from axiomrl.replay.store import EPISODE_END, Replay

HIDDEN = (128, 128)
GRADIENT_PENALTY = 0.1


class Discriminator(nn.Module):
    """Gives the logit that a step is the dataset's. It reads the observation's parts that the actor does."""

    def __init__(self, policy: Policy, sees_actions: bool) -> None:
        super().__init__()
        self._inputs = policy.observed_inputs
        self.encoder, size = trainable_encoder(
            self._inputs, policy.settings.model_copy(update={"hidden": ()})
        )
        self.action_input = LastActionInput(policy.layout) if sees_actions else None
        size += self.action_input.shape[0] if self.action_input else size
        self.layers = nn.Sequential(MLP(size, HIDDEN, "relu"), nn.Linear(HIDDEN[-1], 1))

    def features(self, rows: Tensors, action: Tensor, next_rows: Tensors) -> Tensor:
        """What `forward` takes, for steps [N, ...]. An action is clipped, as the env clips it."""
        seen = self.encoder(prepared(self._inputs, rows))
        if self.action_input:
            return torch.cat([seen, self.action_input(nn.functional.pad(action, (2, 0), value=1))], 1)
        return torch.cat([seen, self.encoder(prepared(self._inputs, next_rows))], 1)

    def forward(self, features: Tensor) -> Tensor:
        return self.layers(features).squeeze(1)


class Imitation(Addon):
    """Mixes the reward -log(1 - D) with the env's, which counts in units of its root mean square."""

    def __init__(self, algorithm: Algorithm) -> None:
        self._algorithm = algorithm
        self.discriminator = Discriminator(algorithm.policy, algorithm.settings.imitate_actions)
        self._unit = RewardUnit()
        self.network = nn.ModuleList([self.discriminator, self._unit]).to(algorithm.device)
        self.optimizers = [Optimizer(self.discriminator, algorithm.settings)]

    def prepared(self, batch: Tensors) -> Tensors:
        settings, valid = self._algorithm.settings, batch["valid"]
        fields = self._algorithm.policy.layout.fields
        steps = {name: batch[name][:-1] for name in (*fields, "valid")}
        # A row that was not acted on may hold no action of the space.
        actions = batch["action"][:-1].where(valid[:-1, :, None], 0)

        def features_of(rows: slice) -> Tensor:
            own = {name: steps[name][rows].flatten(0, 1) for name in fields}
            following = {name: batch[name][1:][rows].flatten(0, 1) for name in fields}
            return self.discriminator.features(own, actions[rows].flatten(0, 1), following)

        rewards = torch.zeros_like(batch["reward"])
        for rows in strided_rows(steps):
            self._learn(features_of(rows), steps["valid"][rows])
        with torch.no_grad():
            for rows in strided_rows(steps):
                rewards[:-1][rows] = softplus(self.discriminator(features_of(rows))).view_as(valid[:-1][rows])
        self._algorithm.measure(imitation_reward=summed(share_of_mean(rewards, valid))[0])
        # These rewards are never negative, so an agent would put off an ending that the dataset seeks. As far
        # as the dataset's episodes terminate, a terminal step goes on paying (Kostrikov et al. 2019).
        gamma = (settings.gamma * torch.ones_like(self._terminating_share)).clamp(max=1 - 1e-4)
        rewards *= 1 + batch["terminated"].roll(-1, 0) * self._terminating_share * gamma / (1 - gamma)
        self._unit.rescale(batch["reward"].where(valid, 0).flatten(), valid.flatten())
        weight = settings.imitate_weight
        return batch | {"reward": weight * rewards + (1 - weight) * self._unit(batch["reward"])}

    def _learn(self, features: Tensor, valid: Tensor) -> None:
        """Makes a gradient step on the agent's steps [rows x B], and on as many of the dataset's."""
        uniform = torch.rand(2, len(features), dtype=torch.float64, device=features.device)
        shown = self._dataset.transitions(self._dataset.draw(uniform), n_step=1, gamma=1)
        real = self.discriminator.features(shown.rows, shown.action, shown.next_rows).requires_grad_()
        real_logits = self.discriminator(real)
        (slopes,) = torch.autograd.grad(real_logits.sum(), real, create_graph=True)
        losses = softplus(self.discriminator(features)) + softplus(-real_logits)
        loss = share_of_mean((losses + GRADIENT_PENALTY * slopes.square().sum(1)).view_as(valid), valid)
        self._algorithm.descend(self.optimizers[0], loss, discriminator_loss=summed(loss)[0])

    @property
    def _dataset(self) -> Replay:
        assert self._algorithm.dataset
        return self._algorithm.dataset

    @cached_property
    def _terminating_share(self) -> Tensor:
        places = torch.arange(self._dataset.capacity, device=self._dataset.device)
        rings = self._dataset.rings
        return rings["terminated"][places].sum() / (rings["next"][places] == EPISODE_END).sum()
