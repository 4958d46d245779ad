"""DAgger (Ross et al. 2011): the student acts, and learns what its teacher would have done there."""

from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

from axiomrl.algorithms.addons.teachers import Teacher, teacher_of
from axiomrl.algorithms.parts.base import never
from axiomrl.algorithms.parts.from_rollouts import OnPolicy
from axiomrl.config.own_settings import Uses
from axiomrl.config.settings import Config
from axiomrl.device.collectives import share_of_mean, summed
from axiomrl.envs.spaces.layout import Layout
from axiomrl.envs.spaces.observations import MASK_KEY
from axiomrl.models.policy import ActorCriticPolicy, Tensors


class DAGGER(OnPolicy):
    """Learns from each batch as it comes, so that a student can be recurrent. Its critic stays untrained."""

    policy: ActorCriticPolicy
    preset = "dagger"
    synchronous = True
    measures_kl = False
    uses = Uses("teacher", "teacher_keys", extra_loss=None, curiosity="none", imitate=None)

    def __init__(self, policy: ActorCriticPolicy, settings: Config) -> None:
        super().__init__(policy, settings)
        self._lowest, self._highest = torch.tensor(
            policy.layout.actions.box_limits, device=self.device
        ).float()

    @classmethod
    def refusal(cls, layout: Layout, settings: Config) -> str:
        if not settings.teacher:
            return "needs a --teacher: a run, or a function as file.py:function"
        teacher_of(settings, layout)
        return ""

    @cached_property
    def teacher(self) -> Teacher:  # not `settings.teacher`, which is its path
        """What labels the batches. It is opened on first use."""
        return teacher_of(self.settings, self.policy.layout, self.device)

    def update(self, batch: Tensors, progress: float, should_stop: Callable[[], bool] = never) -> Tensors:
        return super().update(batch | {"action": self.teacher(batch)}, progress, should_stop)

    def update_on_device(self, batch: Tensors) -> Tensors:
        for minibatch in self.shuffled(batch):
            loss = share_of_mean(self.losses(minibatch), minibatch["valid"])
            self.descend(self.optimizer, loss, policy_loss=summed(loss)[0])
        self.policy.observe(batch)
        return {}

    def losses(self, minibatch: Tensors) -> Tensor:
        """For each row: the cross-entropy of the teacher's choices, and the squared error of Box actions.

        A head of the user's learns all of an action by its log-probability.
        """
        policy = self.policy
        choices = len(policy.layout.actions.choice_sizes)
        rows = {name: minibatch[name].flatten(0, 1) for name in (*policy.layout.fields, "action", "valid")}
        outputs = policy.head_outputs(policy.actor.unroll(policy.prepare(rows), minibatch))
        labels = (rows["action"] * rows["valid"][:, None]).t()
        # What lies beyond a bound acts as the bound does.
        wanted = labels[choices:].clamp(self._lowest[:, None], self._highest[:, None])
        if self.settings.head:
            action = torch.cat([labels[:choices], wanted]).t()
            log_prob, _ = policy.head.evaluate_actions(outputs, rows.get(MASK_KEY), action)
            return -log_prob.view_as(minibatch["valid"])
        losses = []
        if choices:
            mask = rows[MASK_KEY].t() if MASK_KEY in rows else None
            losses.append(-policy.head.choices.evaluate_actions(outputs[0], mask, labels[:choices])[0])
        if len(self._lowest):
            losses.append((outputs[-1] - wanted).square().sum(0))
        return torch.stack(losses).sum(0).view_as(minibatch["valid"])
