"""The actor-critic update of a2c, ppo, appo and impala. Each of them gives its targets and its objective."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from itertools import islice
from typing import Any, ClassVar

import torch
from torch import Tensor

from axiomrl.algorithms.addons.addon import SIDE_ADVANTAGE, Addon
from axiomrl.algorithms.addons.extra_loss import ExtraLoss
from axiomrl.algorithms.parts.from_rollouts import OnPolicy
from axiomrl.algorithms.parts.losses import diagnose, kl_estimate
from axiomrl.algorithms.parts.minibatches import side_by_side
from axiomrl.algorithms.parts.returns import Targets, clip_rewards
from axiomrl.config.own_settings import Uses
from axiomrl.config.settings import Config
from axiomrl.device.collectives import masked_mean, share_of_mean, standardized, summed
from axiomrl.device.compiled import Compiled
from axiomrl.models.policy import ActorCriticPolicy, PolicyOutput, Tensors
from axiomrl.models.value_scales import ScaleChange

LOG_RATIO_LIMIT = 20  # keeps the ratio of a hopelessly unlikely action finite


class ActorCritic(OnPolicy):
    """Trains an actor and a critic on each batch. A subclass gives `targets` and `objective`."""

    policy: ActorCriticPolicy
    has_advantages = True
    uses = Uses(
        "gamma",
        "gae_lambda",
        "reward_clip",
        "entropy_weight",
        "value_weight",
        "recompute_every",
        "kl_stop",
        "extra_loss",
        "cost_key",
        "cost_limit",
        "cost_gains",
        "symmetry_loss",
        "compile",
    )
    addon_types: ClassVar[Mapping[str, Callable[[Any], Addon]]] = {
        **OnPolicy.addon_types,
        "extra_loss": ExtraLoss,
    }
    # Standardising blows noise up once a task is solved. Only a clipped objective can bear that.
    standardizes_advantages: ClassVar[bool] = False

    def __init__(self, policy: ActorCriticPolicy, settings: Config) -> None:
        super().__init__(policy, settings)
        sharing = (addon for addon in self._addons.values() if addon.shares_loss)
        self._sharing_optimizers = [optimizer for addon in sharing for optimizer in addon.optimizers]
        weights = [1, self.settings.value_weight, -self.settings.entropy_weight]
        self._loss_weights = torch.tensor(weights, dtype=torch.float32, device=self.device)
        last_layer = set(policy.value_parameters())
        self._is_in_last_layer = [
            weight in last_layer for weight in policy.parameters() if weight.requires_grad
        ] + [False for optimizer in self._sharing_optimizers for _ in optimizer.parameters]

    @abstractmethod
    def targets(self, rewards: Tensor, values: Tensor, valid: Tensor, log_ratio: Tensor) -> Targets:
        """Returns the critic's targets and the advantages. returns.py says which row each belongs to."""

    @abstractmethod
    def objective(self, log_ratio: Tensor, advantages: Tensor) -> Tensor:
        """Returns the objective that the actor maximises, for each row."""

    def update_on_device(self, batch: Tensors) -> Tensors:
        """An override can change the batch first, or train networks of its own with `descend`."""
        if self.settings.normalize_returns:
            rewards = clip_rewards(batch["reward"], self.settings.reward_clip)
            self.policy.returns.observe(rewards, batch["valid"])
        statistics = self._epochs(dict(batch))
        # The observations' normaliser moves last, so the old and the new policy see the same inputs.
        self.policy.observe(batch)
        if gaussian := getattr(self.policy.head, "gaussian", None):
            statistics["action_std"] = gaussian.log_std.detach().exp().mean()
        return statistics

    def _epochs(self, batch: Tensors) -> Tensors:
        """Makes the gradient steps, and returns the means of their statistics."""
        measured: list[Tensor] = []
        seen = []
        kl_stop = self.settings.kl_stop
        goes_on = [torch.ones((), device=self.device)]  # under kl_stop: 1 for each step that counts
        for minibatch in self._minibatches(batch):
            means, rows, loss, *gradients = self._in_parts(self._gradients, minibatch)
            (means,) = summed(means)
            if kl_stop is not None and measured:
                goes_on.append(goes_on[-1] * ~(means[-1] > kl_stop))
                if self.device.type == "cpu" and not self._graphed_update.is_on and not goes_on[-1]:
                    break
                # A graph cannot stop halfway, but a gradient of 0 changes nothing.
                gradients = list(torch._foreach_mul(gradients, goes_on[-1]))
            norm = self._in_parts(self._apply, [loss, *gradients])
            measured.append(torch.cat([means, norm.unsqueeze(0)]))
            seen.append(rows.clone() if self._compiles else rows)
            if self._should_stop():
                break
        by_step = torch.stack(measured)
        statistics = {"skipped_steps": (~by_step[:, -1].isfinite()).sum().float()}
        means = by_step.mean(0)
        if kl_stop is not None:
            counted = torch.stack(goes_on[: len(by_step)])
            means = (counted[:, None] * by_step).sum(0) / counted.sum()
            statistics["epochs_made"] = counted.sum() / self.settings.minibatches
        extra_names = [name for addon in self._addons.values() for name in addon.names]
        names = ("policy_loss", "value_loss", "entropy", *extra_names, "kl", "gradient_norm")
        diagnosed = diagnose(seen, self.settings.minibatches, self.settings.clip)
        return dict(zip(names, means, strict=True)) | statistics | diagnosed

    def _in_parts(self, part: Callable[[Any], Any], inputs: Any) -> Any:
        """Calls a part of the update, compiled or not. A compiled part overwrites its previous result."""
        return self._compiled_parts(inputs, part) if self._compiles else part(inputs)

    @cached_property
    def _compiled_parts(self) -> Compiled:
        changes = self._addon_tensors()
        return self._compiled(
            lambda inputs, part: part(inputs), self._all_optimizers(), changes, self._code()
        )

    def _apply(self, found: list[Tensor]) -> Tensor:
        """Steps the optimizers, given the loss and then its gradients. Returns the policy's gradient norm."""
        loss, gradients = found[0], iter(found[1:])
        norms = [
            optimizer.apply(loss, list(islice(gradients, len(optimizer.parameters))))
            for optimizer in (self.optimizer, *self._sharing_optimizers)
        ]
        return norms[0]

    def review(self, statistics: dict[str, float]) -> None:
        self.optimizer.adapt(statistics["kl"])

    def _orders(self, valid: Tensor) -> Tensors:
        """A single epoch over whole trajectories needs no shuffle."""
        is_one_pass = self.settings.epochs == 1 and self.settings.minibatches <= valid.shape[1]
        return {} if is_one_pass else super()._orders(valid)

    def _minibatches(self, batch: Tensors) -> Iterator[Tensors]:
        """Yields every minibatch. Shuffling breaks trajectories up, so it needs the targets beforehand."""
        count = self.settings.minibatches
        orders = batch.pop("orders", None)
        if orders is None:
            yield from side_by_side(batch, count)
            return
        for some in orders.split(self.settings.recompute_every or len(orders)):
            yield from self.shuffled(batch | self._in_parts(self._targets_of_all, batch) | {"orders": some})

    def _targets_of_all(self, batch: Tensors) -> Tensors:
        output = self._evaluate_in_pieces(batch, min(self.settings.minibatches, batch["valid"].shape[1]))
        batch, change = self._with_targets(batch, output)
        if change:
            change.apply_to(self.policy.value_parameters())
        return {name: batch[name] for name in ("return", "advantage")}

    @torch.no_grad()
    def _evaluate_in_pieces(self, batch: Tensors, count: int) -> PolicyOutput:
        """Runs the policy on the whole batch, with no more memory than a minibatch needs."""
        if self.policy.state_size and not self.policy.layout.has_images:
            # A recurrent core unrolls once for each piece. With no gradients, pieces can be twice as large.
            count = (count + 1) // 2
        pieces = [self.policy(piece) for piece in side_by_side(batch, count)]
        return PolicyOutput(*(torch.cat(outputs, 1) for outputs in zip(*pieces, strict=True)))

    @torch.no_grad()
    def _with_targets(self, batch: Tensors, output: PolicyOutput) -> tuple[Tensors, ScaleChange | None]:
        """Adds the fields `return` and `advantage`, both normalised by the updated scale of returns.

        Also returns the change of that scale, which the caller must apply to the critic.
        """
        normalizer = self.policy.returns
        valid = batch["valid"]
        rewards = clip_rewards(batch["reward"], self.settings.reward_clip)
        values = self.in_reward_units(output.value).masked_fill_(batch["terminated"], 0)
        returns, advantages = self.targets(rewards, values, valid, _log_ratio(batch, output))
        change = normalizer.rescale(returns, values, valid) if self.settings.normalize_returns else None
        scaled = advantages / normalizer.std  # so that their squares fit float32
        scaled = scaled + batch[SIDE_ADVANTAGE] if SIDE_ADVANTAGE in batch else scaled
        if self.standardizes_advantages:
            scaled = standardized(scaled, valid)
        else:  # centre them, or a critic that overestimates would push a lagging policy to an extreme
            scaled = scaled - masked_mean(scaled, valid)
        return batch | {"return": normalizer(returns), "advantage": scaled}, change

    def _gradients(self, minibatch: Tensors) -> list[Tensor]:
        """Returns a minibatch's statistics, its rows for `diagnose`, its loss, and then the gradients.

        A new scale of returns rescales the critic's last layer (PopArt), but no layer may change between the
        forward and the backward pass. So the values and gradients are rescaled here, and the layer last.
        """
        output, features = self._forward(minibatch)
        change = None
        if "return" not in minibatch:  # whole trajectories, whose targets need no forward pass of their own
            minibatch, change = self._with_targets(minibatch, output)
        if change:
            output = output._replace(value=torch.addcmul(change.shift, change.ratio, output.value))
        valid = minibatch["valid"]
        log_ratio = _log_ratio(minibatch, output)
        addons = self._addons.values()
        terms = [term for addon in addons for term in addon.terms(self.policy, minibatch, output, features)]
        divergence = kl_estimate(log_ratio.detach())
        for addon in addons:
            divergence = addon.divergence(divergence, minibatch)
        per_row = torch.stack(
            [
                -self.objective(log_ratio, minibatch["advantage"]),
                0.5 * (output.value - minibatch["return"]).square(),
                output.entropy,
                *terms,
                divergence,
            ]
        )
        means = share_of_mean(per_row, valid)
        loss = means[:3].dot(self._weights_now())
        loss = loss + means[3:-1].sum() if terms else loss
        rows = torch.stack([log_ratio.detach(), output.value.detach(), minibatch["return"], valid])
        gradients = self.optimizer.gradients(loss, *self._sharing_optimizers)
        if change:
            pairs = zip(gradients, self._is_in_last_layer, strict=True)
            gradients = [gradient / change.ratio if is_last else gradient for gradient, is_last in pairs]
            change.apply_to(self.policy.value_parameters())
        return [means.detach(), rows, loss.detach(), *gradients]

    def _forward(self, minibatch: Tensors) -> tuple[PolicyOutput, Tensor | None]:
        """Returns the policy's output, and the actor's features if an add-on takes them."""
        if not any(addon.takes_features for addon in self._addons.values()):
            return self.policy(minibatch), None
        if self.policy.overrides("forward"):
            return self.policy(minibatch), self.policy.features(minibatch)
        return self.policy.with_features(minibatch)

    def _weights_now(self) -> Tensor:
        """The weights of the policy loss, the value loss and the entropy, after any steering."""
        if not self._steered.keys() & {"value_weight", "entropy_weight"}:
            return self._loss_weights
        one = self._loss_weights[0]
        return torch.stack([one, one * self.settings.value_weight, -one * self.settings.entropy_weight])


def _log_ratio(batch: Tensors, output: PolicyOutput) -> Tensor:
    """The log-ratio of the current policy to the one that acted; 0 on rows that are not valid."""
    return torch.where(batch["valid"], output.log_prob - batch["log_prob"], 0).clamp(max=LOG_RATIO_LIMIT)
