"""FastTD3 (Seo et al. 2025): TD3 for many envs, with large batches and critics that learn distributions."""

import torch
from torch import Tensor

from axiomrl.algorithms import TD3, Config, Minibatch, Setting, Uses, own_values
from axiomrl.models import (
    VALUE_LIMIT_HELP,
    Atoms,
    Decision,
    DeterministicPolicy,
    Fields,
    Layout,
    ModelSettings,
    Policy,
    Tensors,
    TwinCritics,
)


class DistributionalCritics(TwinCritics):
    """Twin critics that learn distributions. Calling them gives the distributions' means."""

    def __init__(self, policy: Policy, settings: ModelSettings) -> None:
        own = own_values(FASTTD3, settings)
        super().__init__(policy, settings, own.atoms)
        self.atoms = Atoms(own.atoms, own.value_limit, own.even_atoms)

    def logits(self, features: Tensor, action: Tensor) -> Tensor:
        """The logits of both critics' distributions, [2, N, atoms]."""
        return super().forward(features, action)

    def forward(self, features: Tensor, action: Tensor) -> Tensor:
        return self.atoms.mean(self.logits(features, action))

    def judge(self, features: Tensor, action: Tensor) -> Tensor:
        return self.atoms.mean(super().judge(features, action))


class MixedNoisePolicy(DeterministicPolicy):
    """Each episode explores with noise of a size of its own, up to `initial_std`. It carries that size."""

    kind = "mixed-noise"
    carried_noise = ("noise_std",)

    def __init__(self, layout: Layout, settings: ModelSettings) -> None:
        super().__init__(layout, settings)
        own = own_values(FASTTD3, settings)
        self._stds = sorted([own.least_std, settings.initial_std])

    @property
    def carried(self) -> Fields:
        return super().carried | {"noise_std": ((1,), "float32")}

    def make_critics(self, settings: ModelSettings) -> DistributionalCritics:
        return DistributionalCritics(self, settings)

    def act(self, rows: Tensors, noise: torch.Generator | None = None, greedy: bool = False) -> Decision:
        action = self.head(self.actor(self.prepare(rows)))
        std = rows["noise_std"]
        if not greedy:
            std = torch.where(std > 0, std, torch.empty_like(std).uniform_(*self._stds, generator=noise))
            action = torch.addcmul(action, std, torch.empty_like(action).normal_(generator=noise))
            action = self.head.or_random(action.clamp(-1, 1), noise)
        return Decision(action, torch.zeros_like(action[:, 0]), {"noise_std": std})


class FASTTD3(TD3):
    """Both critics learn the distribution of the target critic that expects less."""

    preset = ("td3", "fasttd3")
    network = MixedNoisePolicy
    scales_rewards = True
    uses = Uses(rnn="none")
    atoms = Setting(101, "Atoms of a critic's distribution of returns.", low=2, high=1001, lifelong=True)
    value_limit = Setting(1e6, VALUE_LIMIT_HELP, low=1e-6, lifelong=True)
    even_atoms = Setting(
        False, "Space the atoms evenly, as the paper does, and not more closely near 0.", lifelong=True
    )
    least_std = Setting(0.01, "The least noise that an episode explores with.", low=1e-6, lifelong=True)

    def __init__(self, policy: MixedNoisePolicy, settings: Config) -> None:
        super().__init__(policy, settings)
        self.scales_rewards &= not self.even_atoms  # whose limit is in the env's units

    def fit(self, batch: Minibatch, features: Tensor, next_features: Tensor, next_action: Tensor) -> Tensor:
        critics = self.policy.critics
        with torch.no_grad():
            both = critics.atoms.probabilities(self.target.logits(next_features, next_action))
            means = both @ critics.atoms.support
            lower = torch.where((means[0] <= means[1])[:, None], both[0], both[1])
            critics.atoms.observe(means.amin(0), batch.reward, batch.discount)
            target = critics.atoms.backed_up(lower, batch.reward, batch.discount)
            clipped = critics.atoms.clipped_share(lower, batch.reward, batch.discount)
        losses = -(target * critics.atoms.log_probs(critics.logits(features, batch.action))).sum(2).mean(0)
        loss = (batch.weight * losses).mean()
        self.descend(
            self.critic_optimizer, loss, value_loss=loss, value=means.amin(0).mean(), clipped_returns=clipped
        )
        return losses

    def worth(self, values: Tensor) -> Tensor:
        return values.amin(0)
