"""The update that the on-policy algorithms share, and the actor-critic that most of them are."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from axiomrl.algorithms.addons.addon import SIDE_ADVANTAGE, Addon
from axiomrl.algorithms.addons.costs import CostLimit
from axiomrl.algorithms.addons.extra_loss import ExtraLoss
from axiomrl.algorithms.addons.imitation import Imitation
from axiomrl.algorithms.addons.rnd import Curiosity
from axiomrl.algorithms.addons.symmetry import IS_IMAGE, Symmetry
from axiomrl.algorithms.parts.base import Algorithm, never
from axiomrl.algorithms.parts.losses import diagnose, kl_estimate
from axiomrl.algorithms.parts.optimizer import Optimizer
from axiomrl.algorithms.parts.returns import Targets, clip_rewards
from axiomrl.config.own_settings import Uses
from axiomrl.config.settings import Config, is_set
from axiomrl.device.collectives import masked_mean, share_of_mean, standardized, summed
from axiomrl.device.compiled import Compiled
from axiomrl.device.graphs import Graphed
from axiomrl.envs.spaces.observations import TASK
from axiomrl.models.encoders import batch_norms_to_follow, turn_dropout_off
from axiomrl.models.policy import ActorCriticPolicy, PolicyOutput, Tensors
from axiomrl.models.value_scales import ScaleChange

LOG_RATIO_LIMIT = 20  # keeps the ratio of a hopelessly unlikely action finite
# The add-on that each of these settings turns on, in the order in which they prepare a batch.
ADDONS: dict[str, Callable[[Any], Addon]] = {
    "imitate": Imitation,
    "curiosity": Curiosity,
    "cost_key": CostLimit,
    "symmetry": Symmetry,
}


class OnPolicy(Algorithm):
    """Learns from each batch of trajectories as it comes. A subclass gives `update_on_device`."""

    measures_kl = True
    uses = Uses(
        "minibatches",
        "epochs",
        "curiosity",
        "curiosity_weight",
        "imitate",
        "imitate_actions",
        "imitate_weight",
        "clip_dataset",
        "symmetry",
        "symmetry_samples",
    )

    def __init__(self, policy: Any, settings: Config) -> None:
        super().__init__(policy, settings)
        turn_dropout_off(policy)  # its noise would be taken for a change of the policy
        self._batch_norms = batch_norms_to_follow(policy)
        self.optimizer = Optimizer(policy, self.settings)
        self._shuffler = torch.Generator(self.device if self.device.type == "cuda" else "cpu")
        self._should_stop: Callable[[], bool] = never
        self._addons = {name: make(self) for name, make in ADDONS.items() if is_set(settings, name)}

    @abstractmethod
    def update_on_device(self, batch: Tensors) -> Tensors:
        """All that an update does on the device, and so all that its CUDA graph holds. Returns statistics."""

    @property
    def gradient_steps(self) -> int:
        return self.optimizer.steps

    def update(self, batch: Tensors, progress: float, should_stop: Callable[[], bool] = never) -> Tensors:
        for optimizer in self._all_optimizers():
            optimizer.schedule(progress)
        self._decide_on_compiling(progress, self._code())
        for addon in self._addons.values():
            batch = addon.before_update(batch, progress)
        copies = math.prod(addon.copies for addon in self._addons.values())
        batch = batch | self._orders(batch["valid"].repeat(1, copies) if copies > 1 else batch["valid"])
        for name in ("column", "episode_start"):  # which no loss reads
            batch.pop(name, None)
        # A graph cannot stop halfway.
        self._should_stop = never if self._graphed_update.is_on else should_stop
        names, values = self._graphed_update(batch)
        return dict(zip(names, values.clone(), strict=True))

    def shuffled(self, batch: Tensors) -> Iterator[Tensors]:
        """The minibatches of every epoch: of whole trajectories if the policy has a carry, else of rows."""
        fields = {name: values for name, values in batch.items() if name != "orders"}
        split = whole_trajectories if self.policy.carried else single_rows
        for order in batch["orders"]:
            yield from split(fields, min(self.settings.minibatches, len(order)), order)
            if self._should_stop():
                return

    def in_reward_units(self, values: Tensor) -> Tensor:
        """The critic's outputs as values to bootstrap from."""
        returns = self.policy.returns
        return returns.bootstrapped(values) if self.settings.normalize_returns else returns.restore(values)

    def _use_settings(self, settings: Config) -> None:
        super()._use_settings(settings)
        for optimizer in self._all_optimizers():
            optimizer.settings = settings

    def state_dict(self) -> dict[str, Any]:
        of_addons = {name: addon.state_dict() for name, addon in self._addons.items()}
        return super().state_dict() | {"optimizer": self.optimizer.state_dict()} | of_addons

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.optimizer.load_state_dict(state["optimizer"])
        for name in self._addons.keys() & state.keys():  # one that a resume adds starts afresh
            self._addons[name].load_state_dict(state[name])

    def _orders(self, valid: Tensor) -> Tensors:
        """The order in which each epoch takes the rows, or the columns of a recurrent policy."""
        rows, columns = valid.shape
        shuffler = self._shuffler.manual_seed(self.settings.seed + 1_000_003 * self.gradient_steps)
        acted = min(rows - 1, self.settings.rollout)  # a simulator's final rows come on top of these
        size = columns if self.policy.carried else acted * columns
        epochs = range(self.settings.epochs)
        shuffles = [torch.randperm(size, generator=shuffler, device=shuffler.device) for _ in epochs]
        orders = torch.stack(shuffles).to(valid.device)
        if acted < rows - 1 and not self.policy.carried:  # so they take no part in a gradient's pass
            orders = (~valid[:-1]).flatten().byte().argsort(stable=True)[orders]
        return {"orders": orders}

    @cached_property
    def _graphed_update(self) -> Graphed:
        code = self._code()
        changes = self._addon_tensors()
        return self._graphed(self._measured_update, "the update", self._all_optimizers(), changes, code)

    def _code(self) -> list[object]:
        """All that an update runs, of which some may be the user's."""
        return [self, self.policy, self._private, *self._further_code()]

    def _all_optimizers(self) -> list[Optimizer]:
        of_addons = (optimizer for addon in self._addons.values() for optimizer in addon.optimizers)
        return [self.optimizer, *self._optimizers, *of_addons]

    def _addon_tensors(self) -> list[Tensor]:
        networks = nn.ModuleList(addon.network for addon in self._addons.values())
        return [tensor.detach() for tensor in (*networks.parameters(), *networks.buffers())]

    @torch.no_grad()
    def _follow_batch_norms(self, batch: Tensors) -> None:
        """Moves their running statistics after an update, as a normaliser's are."""
        for layer in self._batch_norms:
            layer.train()
        fields = {name: values for name, values in batch.items() if name != "orders"}
        for piece in side_by_side(fields, min(self.settings.minibatches, batch["valid"].shape[1])):
            self.policy(piece)
        for layer in self._batch_norms:
            layer.eval()

    def _further_code(self) -> list[object]:
        """The user's functions that the update runs."""
        return []

    def _prepared_update(self, batch: Tensors) -> Tensors:
        """Does `update_on_device` once rewards are clipped, scaled for their task and seen by add-ons."""
        scales, settings = self.policy.task_scales, self.settings
        rewards = clip_rewards(batch["reward"], settings.reward_clip)
        if scales:
            scales.observe(rewards, batch[TASK], batch["valid"], batch["terminated"], settings.gamma)
            rewards = scales(rewards, batch[TASK])
        batch = batch | {"reward": rewards}
        for addon in self._addons.values():
            batch = addon.prepared(batch)
        self.settings = settings.model_copy(update={"reward_clip": None})
        try:
            statistics = self.update_on_device(batch)
        finally:
            self.settings = settings
        for addon in self._addons.values():
            addon.after_update(batch)
        return statistics | (scales.statistics() if scales else {})

    def _measured_update(self, batch: Tensors) -> tuple[list[str], Tensor]:
        is_plain = not (self.policy.task_scales or self._addons.keys() & ADDONS)
        update = self.update_on_device if is_plain else self._prepared_update
        statistics = {"skipped_steps": 0 * self.optimizer.lr_tensor} | update(batch)
        if self._batch_norms:
            self._follow_batch_norms(batch)
        statistics["lr"] = self.optimizer.lr_tensor
        if own := self._take_measured():
            norms = own.pop("gradient_norm")
            statistics["skipped_steps"] = statistics["skipped_steps"] + (~norms.isfinite()).sum()
            statistics.setdefault("gradient_norm", norms.mean())
            statistics |= {name: values.mean() for name, values in own.items()}
        return list(statistics), torch.stack([value.to(self.device) for value in statistics.values()])


class ActorCritic(OnPolicy):
    """Learns from each batch of trajectories once. A subclass gives `targets` and `objective`."""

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
    # Standardising blows noise up once a task is solved. Only a clipped objective can bear that.
    standardizes_advantages: ClassVar[bool] = False

    def __init__(self, policy: ActorCriticPolicy, settings: Config) -> None:
        super().__init__(policy, settings)
        self._extra_loss = ExtraLoss(self.settings, self.device) if settings.extra_loss else None
        if self._extra_loss:
            self._addons["extra_loss"] = self._extra_loss
        self._of_extra_loss = self._extra_loss.optimizers if self._extra_loss else []
        weights = [1, self.settings.value_weight, -self.settings.entropy_weight]
        self._loss_weights = torch.tensor(weights, dtype=torch.float32, device=self.device)
        last_layer = set(policy.value_parameters())
        self._is_in_last_layer = [
            weight in last_layer for weight in policy.parameters() if weight.requires_grad
        ] + [False for optimizer in self._of_extra_loss for _ in optimizer.parameters]

    @abstractmethod
    def targets(self, rewards: Tensor, values: Tensor, valid: Tensor, log_ratio: Tensor) -> Targets:
        """What the critic should predict, and the advantages, under the conventions of returns.py."""

    @abstractmethod
    def objective(self, log_ratio: Tensor, advantages: Tensor) -> Tensor:
        """What the actor maximises, per row."""

    def update_on_device(self, batch: Tensors) -> Tensors:
        """An override can change the batch first, or train networks of its own with `descend`."""
        if self.settings.normalize_returns:
            rewards = clip_rewards(batch["reward"], self.settings.reward_clip)
            self.policy.returns.observe(rewards, batch["valid"])
        statistics = self._epochs(dict(batch))
        # Last, so that the ratios above compare policies that normalise alike.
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
        """Calls a part of the update, compiled if it is due. The result lasts until that part's next call."""
        return self._compiled_parts(inputs, part) if self._compiles else part(inputs)

    @cached_property
    def _compiled_parts(self) -> Compiled:
        changes = self._addon_tensors()
        return self._compiled(
            lambda inputs, part: part(inputs), self._all_optimizers(), changes, self._code()
        )

    def _apply(self, found: list[Tensor]) -> Tensor:
        """Takes the loss and its gradients, and returns their norm."""
        loss, *gradients = found
        norm = self.optimizer.apply(loss, gradients[: len(self.optimizer.parameters)])
        for optimizer in self._of_extra_loss:
            optimizer.apply(loss, gradients[len(self.optimizer.parameters) :])
        return norm

    def review(self, statistics: dict[str, float]) -> None:
        self.optimizer.adapt(statistics["kl"])

    def _further_code(self) -> list[object]:
        return [self._extra_loss.function] if self._extra_loss else []

    def _orders(self, valid: Tensor) -> Tensors:
        """Nothing is shuffled if one pass sees each trajectory once and whole."""
        is_one_pass = self.settings.epochs == 1 and self.settings.minibatches <= valid.shape[1]
        return {} if is_one_pass else super()._orders(valid)

    def _minibatches(self, batch: Tensors) -> Iterator[Tensors]:
        """Shuffled minibatches come with their targets."""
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
            # Each piece costs a core all of its steps, and with no gradient it needs about half the memory.
            count = (count + 1) // 2
        pieces = [self.policy(piece) for piece in side_by_side(batch, count)]
        return PolicyOutput(*(torch.cat(outputs, 1) for outputs in zip(*pieces, strict=True)))

    @torch.no_grad()
    def _with_targets(self, batch: Tensors, output: PolicyOutput) -> tuple[Tensors, ScaleChange | None]:
        """Targets are worked out in units of reward, and then normalised by a scale that has taken them in.

        The caller applies the scale's change to the critic.
        """
        normalizer = self.policy.returns
        valid = batch["valid"]
        rewards = clip_rewards(batch["reward"], self.settings.reward_clip)
        values = self.in_reward_units(output.value).masked_fill_(batch["terminated"], 0)
        returns, advantages = self.targets(rewards, values, valid, _log_ratio(batch, output))
        change = normalizer.rescale(returns, values, valid) if self.settings.normalize_returns else None
        scaled = advantages / normalizer.std  # whose squares then fit float32
        scaled = scaled + batch[SIDE_ADVANTAGE] if SIDE_ADVANTAGE in batch else scaled
        if self.standardizes_advantages:
            scaled = standardized(scaled, valid)
        else:  # centred all the same: a critic that is too hopeful would push a lagging policy to an extreme
            scaled = scaled - masked_mean(scaled, valid)
        return batch | {"return": normalizer(returns), "advantage": scaled}, change

    def _gradients(self, minibatch: Tensors) -> list[Tensor]:
        """The statistics, what `diagnose` takes, the loss, and each parameter's gradient.

        The critic's last layer cannot change between the forward pass and the backward one. So the loss and
        its gradients are those that it will have once the change of scale is applied, at the end.
        """
        extra = self._extra_loss
        features = change = None
        if not (extra and extra.takes_features):
            output = self.policy(minibatch)
        elif self.policy.overrides("forward"):
            output, features = self.policy(minibatch), self.policy.features(minibatch)
        else:
            output, features = self.policy.with_features(minibatch)
        if "return" not in minibatch:  # whole trajectories, whose targets need no forward pass of their own
            minibatch, change = self._with_targets(minibatch, output)
        if change:
            output = output._replace(value=torch.addcmul(change.shift, change.ratio, output.value))
        valid = minibatch["valid"]
        log_ratio = _log_ratio(minibatch, output)
        addons = self._addons.values()
        terms = [term for addon in addons for term in addon.terms(self.policy, minibatch, output, features)]
        divergence = kl_estimate(log_ratio.detach())
        if IS_IMAGE in minibatch:  # half of the rows, whose ratio tells how symmetric the policy is
            divergence = 2 * divergence.masked_fill(minibatch[IS_IMAGE], 0)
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
        gradients = self.optimizer.gradients(loss, *self._of_extra_loss)
        if change:
            pairs = zip(gradients, self._is_in_last_layer, strict=True)
            gradients = [gradient / change.ratio if is_last else gradient for gradient, is_last in pairs]
            change.apply_to(self.policy.value_parameters())
        return [means.detach(), rows, loss.detach(), *gradients]

    def _weights_now(self) -> Tensor:
        """The weights of the policy loss, the value loss and the entropy."""
        if not self._steered.keys() & {"value_weight", "entropy_weight"}:
            return self._loss_weights
        one = self._loss_weights[0]
        return torch.stack([one, one * self.settings.value_weight, -one * self.settings.entropy_weight])


def _log_ratio(batch: Tensors, output: PolicyOutput) -> Tensor:
    """The log-ratio of the current policy to the one that acted; 0 on rows that are not valid."""
    return torch.where(batch["valid"], output.log_prob - batch["log_prob"], 0).clamp(max=LOG_RATIO_LIMIT)


def side_by_side(batch: Tensors, count: int) -> Iterator[Tensors]:
    """Minibatches [T + 1, B / count, ...] of neighbouring columns, which take no copy."""
    for pieces in zip(*(values.tensor_split(count, 1) for values in batch.values()), strict=True):
        yield dict(zip(batch, pieces, strict=True))


def whole_trajectories(batch: Tensors, count: int, order: Tensor) -> Iterator[Tensors]:
    """Minibatches [T + 1, B / count, ...], for an order of the B columns."""
    for columns in order.tensor_split(count):
        yield {name: values.index_select(1, columns) for name, values in batch.items()}


def single_rows(batch: Tensors, count: int, order: Tensor) -> Iterator[Tensors]:
    """Minibatches [1, T * B / count, ...], for an order of rows that leaves out the last."""
    flat = {name: values[:-1].flatten(0, 1) for name, values in batch.items() if len(values) > 1}
    for rows in order.tensor_split(count):
        yield {name: values.index_select(0, rows).unsqueeze(0) for name, values in flat.items()}
