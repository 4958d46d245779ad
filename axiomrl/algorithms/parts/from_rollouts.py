"""The update that all on-policy algorithms share: add-ons, shuffling, and one CUDA graph for it all."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from axiomrl.algorithms.addons.addon import Addon
from axiomrl.algorithms.addons.costs import CostLimit
from axiomrl.algorithms.addons.imitation import Imitation
from axiomrl.algorithms.addons.rnd import Curiosity
from axiomrl.algorithms.addons.symmetry import Symmetry
from axiomrl.algorithms.parts.base import Algorithm, never
from axiomrl.algorithms.parts.minibatches import side_by_side, single_rows, whole_trajectories
from axiomrl.algorithms.parts.optimizer import Optimizer
from axiomrl.algorithms.parts.returns import clip_rewards
from axiomrl.config.own_settings import Uses
from axiomrl.config.settings import Config, is_set
from axiomrl.device.cuda import generator_for
from axiomrl.device.graphs import Graphed
from axiomrl.envs.spaces.observations import TASK
from axiomrl.models.encoders import batch_norms_to_follow, turn_dropout_off
from axiomrl.models.policy import Tensors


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
    # The add-on that each setting turns on. Add-ons prepare a batch in this order.
    addon_types: ClassVar[Mapping[str, Callable[[Any], Addon]]] = {
        "imitate": Imitation,
        "curiosity": Curiosity,
        "cost_key": CostLimit,
        "symmetry": Symmetry,
    }

    def __init__(self, policy: Any, settings: Config) -> None:
        super().__init__(policy, settings)
        turn_dropout_off(policy)  # dropout's noise would look like a change of the policy
        self._batch_norms = batch_norms_to_follow(policy)
        self.optimizer = Optimizer(policy, self.settings)
        self._shuffler = generator_for(self.device)
        self._should_stop: Callable[[], bool] = never
        self._addons = {name: make(self) for name, make in self.addon_types.items() if is_set(settings, name)}

    @abstractmethod
    def update_on_device(self, batch: Tensors) -> Tensors:
        """Learns from one batch, and returns statistics. On a GPU, this method is captured as a graph."""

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
        for name in ("column", "episode_start"):  # no loss reads these fields
            batch.pop(name, None)
        # A graph cannot stop halfway.
        self._should_stop = never if self._graphed_update.is_on else should_stop
        names, values = self._graphed_update(batch)
        return dict(zip(names, values.clone(), strict=True))

    def shuffled(self, batch: Tensors) -> Iterator[Tensors]:
        """Yields the minibatches of every epoch: whole trajectories if the policy has a carry, else rows."""
        fields = {name: values for name, values in batch.items() if name != "orders"}
        split = whole_trajectories if self.policy.carried else single_rows
        for order in batch["orders"]:
            yield from split(fields, min(self.settings.minibatches, len(order)), order)
            if self._should_stop():
                return

    def in_reward_units(self, values: Tensor) -> Tensor:
        """Converts the critic's normalised outputs into values to bootstrap from."""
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
        for name in self._addons.keys() & state.keys():  # an add-on that a resume adds starts afresh
            self._addons[name].load_state_dict(state[name])

    def _orders(self, valid: Tensor) -> Tensors:
        """Shuffles the rows once for each epoch, or the columns if the policy is recurrent."""
        rows, columns = valid.shape
        shuffler = self._shuffler.manual_seed(self.settings.seed + 1_000_003 * self.gradient_steps)
        acted = min(rows - 1, self.settings.rollout)  # any further rows hold final observations
        size = columns if self.policy.carried else acted * columns
        epochs = range(self.settings.epochs)
        shuffles = [torch.randperm(size, generator=shuffler, device=shuffler.device) for _ in epochs]
        orders = torch.stack(shuffles).to(valid.device)
        if acted < rows - 1 and not self.policy.carried:  # keep those rows out of the minibatches
            orders = (~valid[:-1]).flatten().byte().argsort(stable=True)[orders]
        return {"orders": orders}

    @cached_property
    def _graphed_update(self) -> Graphed:
        code = self._code()
        changes = self._addon_tensors()
        return self._graphed(self._measured_update, "the update", self._all_optimizers(), changes, code)

    def _code(self) -> list[object]:
        """The objects whose code an update runs. A user's code among them must opt in to capture."""
        of_addons = (code for addon in self._addons.values() for code in addon.user_code)
        return [self, self.policy, self._private, *of_addons]

    def _all_optimizers(self) -> list[Optimizer]:
        of_addons = (optimizer for addon in self._addons.values() for optimizer in addon.optimizers)
        return [self.optimizer, *self._optimizers, *of_addons]

    def _addon_tensors(self) -> list[Tensor]:
        networks = nn.ModuleList(addon.network for addon in self._addons.values())
        return [tensor.detach() for tensor in (*networks.parameters(), *networks.buffers())]

    @torch.no_grad()
    def _follow_batch_norms(self, batch: Tensors) -> None:
        """Updates the batch norms' running statistics once, after the gradient steps."""
        for layer in self._batch_norms:
            layer.train()
        fields = {name: values for name, values in batch.items() if name != "orders"}
        for piece in side_by_side(fields, min(self.settings.minibatches, batch["valid"].shape[1])):
            self.policy(piece)
        for layer in self._batch_norms:
            layer.eval()

    def _prepared_update(self, batch: Tensors) -> Tensors:
        """Clips the rewards, scales them by task, lets the add-ons change the batch, and then updates."""
        scales, settings = self.policy.task_scales, self.settings
        rewards = clip_rewards(batch["reward"], settings.reward_clip)
        if scales:
            scales.observe(rewards, batch[TASK], batch["valid"], batch["terminated"], settings.gamma)
            rewards = scales(rewards, batch[TASK])
        batch = batch | {"reward": rewards}
        for addon in self._addons.values():
            batch = addon.prepared(batch)
        # The rewards are clipped already, and what the add-ons have made of them must not be clipped again.
        self.settings = settings.model_copy(update={"reward_clip": None})
        try:
            statistics = self.update_on_device(batch)
        finally:
            self.settings = settings
        for addon in self._addons.values():
            addon.after_update(batch)
        return statistics | (scales.statistics() if scales else {})

    def _measured_update(self, batch: Tensors) -> tuple[list[str], Tensor]:
        """The function that is graphed. Returns the statistics' names, and their values as one tensor."""
        is_prepared = self.policy.task_scales or any(addon.prepares for addon in self._addons.values())
        update = self._prepared_update if is_prepared else self.update_on_device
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
