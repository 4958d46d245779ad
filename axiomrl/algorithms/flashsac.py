"""FlashSAC (Kim et al. 2026): SAC with normalised residual networks, critics of distributions, held noise."""

import math

import torch
from torch import Tensor, nn

from axiomrl.algorithms.parts.from_replay import Minibatch
from axiomrl.algorithms.sac import SoftActor
from axiomrl.config.own_settings import Setting, Uses, own_values
from axiomrl.config.settings import Config, ModelSettings
from axiomrl.envs.spaces.layout import Fields, Layout
from axiomrl.models.action_values import SquashedPolicy
from axiomrl.models.heads.atoms import FixedAtoms
from axiomrl.models.heads.explorers import HeldNoise
from axiomrl.models.inputs import Input
from axiomrl.models.policy import Decision, Policy, Tensors, Trunk
from axiomrl.models.residual import ResidualNetwork, normalize_weights
from axiomrl.models.value_scales import ReturnBound

ATOM_LIMIT = 5
LARGEST_RETURN = 4  # in the atoms' units, which leaves room for the entropy bonus


class ResidualTrunk(Trunk):
    """An encoder, with a residual network in place of its MLP."""

    def __init__(self, inputs: list[Input], settings: ModelSettings) -> None:
        super().__init__(inputs, settings.model_copy(update={"hidden": ()}))
        self.network = ResidualNetwork(self.size, settings.hidden, own_values(FLASHSAC, settings).expansion)
        self.size = self.network.size

    def forward(self, parts: Tensors, learning: bool = False) -> Tensor:
        return self.network(super().forward(parts), learning)


class ResidualCritics(nn.Module):
    """Twin residual networks that give distributions of returns, in units of `unit`. They share any CNN."""

    def __init__(self, policy: Policy, settings: ModelSettings) -> None:
        super().__init__()
        own, settings = own_values(FLASHSAC, settings), settings.of_critic()
        self.trunk = Trunk(policy.all_inputs, settings.model_copy(update={"hidden": ()}))
        inputs = self.trunk.size + policy.layout.actions.size
        self.twins = nn.ModuleList(ResidualNetwork(inputs, settings.hidden, own.expansion) for _ in range(2))
        self.heads = nn.ModuleList(nn.Linear(settings.hidden[0], own.atoms) for _ in range(2))
        self.atoms = FixedAtoms(own.atoms, ATOM_LIMIT)
        self.unit = ReturnBound(LARGEST_RETURN)

    def logits(self, features: Tensor, action: Tensor, rows: slice | None = None) -> Tensor:
        """The logits [2, N, atoms]. With `rows`, only theirs, normalised by the whole batch's statistics."""
        inputs = torch.cat([features, action], 1)
        hidden = [twin(inputs) if rows is None else twin(inputs, learning=True)[rows] for twin in self.twins]
        return torch.stack([head(values) for head, values in zip(self.heads, hidden, strict=True)])

    def forward(self, features: Tensor, action: Tensor) -> Tensor:
        """The distributions' means [2, N]."""
        return self.atoms.mean(self.logits(features, action))


class HeldNoisePolicy(SquashedPolicy):
    """Explores with each draw of noise for k steps, where k has a zeta distribution. It carries that draw."""

    kind = "held-noise"
    acts_as_its_base = True
    carried_noise = HeldNoise.CARRIED
    hidden_layers = "residual blocks"

    def __init__(self, layout: Layout, settings: ModelSettings) -> None:
        super().__init__(layout, settings)
        self.head.samples = False
        self.noise = HeldNoise(layout.actions.size, own_values(FLASHSAC, settings).longest_hold)
        normalize_weights(*self.normalized_actor, *self.normalized_critics)

    @property
    def normalized_actor(self) -> list[nn.Module]:
        """The modules whose weights stay normalised. An encoder is left out, as it may be pretrained."""
        return [self.actor.get_submodule("network"), self.head]

    @property
    def normalized_critics(self) -> list[nn.Module]:
        return [self.critics.twins, self.critics.heads]

    @property
    def carried(self) -> Fields:
        return self.noise.carried

    def make_actor(self, settings: ModelSettings) -> ResidualTrunk:
        return ResidualTrunk(self.actor_inputs, settings)

    def make_critics(self, settings: ModelSettings) -> ResidualCritics:
        return ResidualCritics(self, settings)

    def value(self, rows: Tensors) -> Tensor:
        return self.critics.unit.restore(super().value(rows))

    def act(self, rows: Tensors, noise: torch.Generator | None = None, greedy: bool = False) -> Decision:
        _, action, std = self.head.distribution(self.actor(self.prepare(rows)), None)
        carry = self.noise(rows, noise, greedy)
        if greedy:
            action = action.tanh()
        else:
            action = self.head.or_random(torch.addcmul(action, std, carry["held_noise"]).tanh(), noise)
        return Decision(action, torch.zeros_like(action[:, 0]), carry)


class FLASHSAC(SoftActor):
    """Both critics learn the distribution of the target critic that expects less."""

    preset = ("sac", "flashsac")
    network = HeldNoisePolicy
    uses = Uses("target_rate")
    first_temperature = 0.01
    atoms = Setting(101, "Atoms of a critic's distribution of returns.", low=2, high=1001, lifelong=True)
    expansion = Setting(4, "How many times as wide a block is inside.", low=1, high=16, lifelong=True)
    longest_hold = Setting(16, "The most steps for which noise is held.", low=2, high=1000, lifelong=True)
    actor_delay = Setting(2, "Steps of the critics for each step of the actor.", low=1, high=64)
    target_std = Setting(
        0.15, "The temperature aims at the entropy of noise of this size.", low=1e-3, high=0.45
    )

    def __init__(self, policy: HeldNoisePolicy, settings: Config) -> None:
        super().__init__(policy, settings)
        self.target = self.target_of(policy.critics)
        self.make_optimizers()

    @classmethod
    def refusal(cls, layout: Layout, settings: Config) -> str:
        for flag, widths in (("--hidden", settings.hidden), ("--critic-hidden", settings.of_critic().hidden)):
            if len(set(widths)) != 1:
                return f"needs {flag} to give one width for each residual block, all equal, such as 64 64"
        if settings.gamma == 1:
            return "needs --gamma under 1, which bounds the returns that its atoms must hold"
        if settings.batch_size == 1:
            return "needs a --batch-size over 1 for its batch norms"
        return super().refusal(layout, settings)

    @property
    def steps_per_cycle(self) -> int:
        return self.actor_delay

    @property
    def target_entropy(self) -> float:
        return 0.5 * math.log(2 * math.pi * math.e * self.target_std**2)

    def learning_features(self, parts: Tensors) -> Tensor:
        return self.policy.actor(parts, learning=True)

    def learn(self, batch: Minibatch) -> Tensor:
        policy, critics = self.policy, self.policy.critics
        parts, next_parts = policy.prepare(batch.rows), policy.prepare(batch.next_rows)
        # Rows and their next ones pass through a critic as one batch, and so share its statistics.
        both = {key: torch.cat([parts[key], next_parts[key]]) for key in parts}
        count = len(batch.action)
        with torch.no_grad():
            temperature = self.log_temperature[0].exp()
            next_action, next_log_prob = policy.head.sample(policy.actor(next_parts))
            actions = torch.cat([batch.action, next_action])
            ahead = self.target.logits(self.target.trunk(both), actions, slice(count, None))
            ahead = critics.atoms.probabilities(ahead)
            means = ahead @ critics.atoms.support
            lower = torch.where((means[0] <= means[1])[:, None], ahead[0], ahead[1])
            critics.unit.observe(batch.reward, batch.discount)
            reward = critics.unit(batch.reward) - batch.discount * temperature * next_log_prob
            target = critics.atoms.backed_up(lower, reward, batch.discount)
        features = critics.trunk(both)
        losses = -(target * critics.atoms.log_probs(critics.logits(features, actions, slice(count)))).sum(2)
        loss = (batch.weight * losses).mean()
        self.descend(
            self.critic_optimizer, loss, value_loss=loss, value=critics.unit.restore(means.amin(0).mean())
        )
        normalize_weights(*policy.normalized_critics)
        if self.gradient_steps % self.actor_delay == 0:
            self.improve_actor(parts, temperature, lambda action: critics(features.detach()[:count], action))
            normalize_weights(*policy.normalized_actor)
        self.move_targets()
        return losses.detach().mean(0)
