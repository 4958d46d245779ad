"""CrossQ (Bhatt et al. 2024): SAC whose critics are kept stable by batch norm, with no target network."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from axiomrl.algorithms.parts.from_replay import Minibatch
from axiomrl.algorithms.sac import SoftActor
from axiomrl.config.own_settings import Setting, own_values
from axiomrl.config.settings import Config, ModelSettings
from axiomrl.models.action_values import SquashedPolicy
from axiomrl.models.dense import Dense
from axiomrl.models.policy import Policy, Trunk

ADAM_MOMENTUM = 0.5
NORM_RATE = 0.01
NORM_EPSILON = 1e-3
MOST_SCALE = 3
MOST_SHIFT = 5


class BatchRenorm(nn.Module):
    """Ioffe 2017: batch norm, corrected towards the running statistics after `warm_up` batches."""

    mean: Tensor
    variance: Tensor
    batches: Tensor

    def __init__(self, size: int, warm_up: int) -> None:
        super().__init__()
        self._warm_up = warm_up
        self.weight = nn.Parameter(torch.ones(size))
        self.bias = nn.Parameter(torch.zeros(size))
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("variance", torch.ones(size))
        self.register_buffer("batches", torch.zeros(()))

    def forward(self, values: Tensor, learning: bool) -> Tensor:
        """Unless it is `learning`, it uses the running statistics alone."""
        if not learning:
            scale = self.weight * (self.variance + NORM_EPSILON).rsqrt()
            return torch.addcmul(self.bias - self.mean * scale, values, scale)
        with torch.no_grad():
            mean = values.mean(0)
            variance = (values - mean).square_().mean(0)  # several times as fast as `var` down a column
            running = (self.variance + NORM_EPSILON).rsqrt()
            is_warm = self.batches >= self._warm_up
            ratio = (variance + NORM_EPSILON).sqrt() * running
            scale = ratio.clamp(1 / MOST_SCALE, MOST_SCALE).where(is_warm, 1)
            shift = ((mean - self.mean) * running).clamp(-MOST_SHIFT, MOST_SHIFT) * is_warm
            rate = (1 / (self.batches + 1)).clamp(min=NORM_RATE) * variance.isfinite().all()
            self.mean.lerp_(mean.nan_to_num(), rate)
            self.variance.lerp_(variance.nan_to_num(), rate)
            self.batches += 1
        weight = self.weight * scale
        bias = self.bias + self.weight * shift
        return nn.functional.batch_norm(values, None, None, weight, bias, training=True, eps=NORM_EPSILON)


class RenormedCritics(nn.Module):
    """Twin MLPs with a batch renorm before each layer. They share any CNN."""

    def __init__(self, policy: Policy, settings: ModelSettings) -> None:
        super().__init__()
        warm_up = own_values(CROSSQ, settings).renorm_after
        settings = settings.of_critic()
        self.trunk = Trunk(policy.all_inputs, settings.model_copy(update={"hidden": ()}))
        sizes = (self.trunk.size + policy.layout.actions.size, *settings.hidden)
        self.norms = nn.ModuleList(BatchRenorm(size, warm_up) for _ in range(2) for size in sizes)
        self.layers = nn.ModuleList()
        for _ in range(2):
            self.layers.extend(Dense(*shape, settings.activation) for shape in pairwise(sizes))
            self.layers.append(nn.Linear(sizes[-1], 1))

    def forward(self, features: Tensor, action: Tensor, learning: bool = False) -> Tensor:
        """The values [2, N], from the features of `trunk`."""
        depth = len(self.layers) // 2
        values = [torch.cat([features, action], 1)] * 2
        for place, (norm, layer) in enumerate(zip(self.norms, self.layers, strict=True)):
            values[place // depth] = layer(norm(values[place // depth], learning))
        return torch.stack(values).squeeze(2)

    def value_parameters(self) -> list[Tensor]:
        """The last layer of each critic, which the values are proportional to."""
        return [*self.layers[len(self.layers) // 2 - 1].parameters(), *self.layers[-1].parameters()]


class CrossPolicy(SquashedPolicy):
    """SAC's actor, with renormalised critics."""

    kind = "cross"
    acts_as_its_base = True

    def make_critics(self, settings: ModelSettings) -> RenormedCritics:
        return RenormedCritics(self, settings)


class CROSSQ(SoftActor):
    """Rows and their next ones pass through the critics as one batch, and so share its statistics."""

    preset = ("sac", "crossq")
    network = CrossPolicy
    scales_rewards = True
    actor_delay = Setting(3, "Steps of the critics for each step of the actor.", low=1, high=64)
    renorm_after = Setting(
        10_000, "Gradient steps of plain batch norm, before its correction begins.", low=0, lifelong=True
    )

    def __init__(self, policy: CrossPolicy, settings: Config) -> None:
        super().__init__(policy, settings)
        self.make_optimizers(ADAM_MOMENTUM)

    @property
    def steps_per_cycle(self) -> int:
        return self.actor_delay

    def learn(self, batch: Minibatch) -> Tensor:
        policy = self.policy
        parts, next_parts = policy.prepare(batch.rows), policy.prepare(batch.next_rows)
        with torch.no_grad():
            temperature = self.log_temperature[0].exp()
            next_action, next_log_prob = policy.head.sample(policy.actor(next_parts))
        features = policy.critics.trunk({key: torch.cat([parts[key], next_parts[key]]) for key in parts})
        actions = torch.cat([batch.action, next_action])
        values, next_values = policy.critics(features, actions, learning=True).chunk(2, 1)
        target = batch.reward + batch.discount * (next_values.detach().amin(0) - temperature * next_log_prob)
        loss = (batch.weight * (values - target).square()).mean()
        self.descend(self.critic_optimizer, loss, value_loss=loss, value=target.mean())
        if self.gradient_steps % self.actor_delay == 0:
            own_features = features.detach()[: len(target)]
            self.improve_actor(parts, temperature, lambda action: policy.critics(own_features, action))
        return (values - target).detach().abs().mean(0)
