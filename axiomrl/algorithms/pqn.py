"""PQN (Gallici et al. 2025): Q(lambda) over many envs, kept stable by layer norm alone."""

from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor

from axiomrl.algorithms import (
    Config,
    OnPolicy,
    Uses,
    clip_rewards,
    epsilon,
    gae,
    has_no_critic,
    needs_one_choice,
    never,
    share_of_mean,
    side_by_side,
    summed,
)
from axiomrl.models import (
    FORBIDDEN_LOGIT,
    MASK_KEY,
    Layout,
    ModelSettings,
    QPolicy,
    ReturnNormalizer,
    Tensors,
)


class StandardizedQPolicy(QPolicy):
    """Its action values are standardised by the running statistics of their targets."""

    kind = "standardized-action-values"
    acts_as_its_base = True

    def __init__(self, layout: Layout, settings: ModelSettings) -> None:
        super().__init__(layout, settings)
        self.returns = ReturnNormalizer()

    def value(self, rows: Tensors) -> Tensor:
        return self.returns.restore(super().value(rows))

    def value_parameters(self) -> list[Tensor]:
        """The last layer, bias first, which changes with `returns` so as to keep the values."""
        return self.head.value_parameters()


class PQN(OnPolicy):
    """Fits the values of the actions taken to lambda-returns, with no replay and no target network."""

    policy: StandardizedQPolicy
    preset: ClassVar[str | tuple[str, ...]] = "pqn"
    network = StandardizedQPolicy
    synchronous = True
    measures_kl = False
    uses = Uses(
        "gamma",
        "gae_lambda",
        "reward_clip",
        "exploration_share",
        "final_exploration",
        extra_loss=None,
        learners=1,
    )
    _furthest = 0.0  # share of the run; raising --total-steps must not bring exploration back

    @classmethod
    def refusal(cls, layout: Layout, settings: Config) -> str:
        return needs_one_choice(layout) or has_no_critic(settings)

    def update(self, batch: Tensors, progress: float, should_stop: Callable[[], bool] = never) -> Tensors:
        statistics = super().update(batch, progress, should_stop)
        self._furthest = max(self._furthest, progress)
        exploration = self.policy.head.exploration.fill_(epsilon(self.settings, self._furthest))
        return statistics | {"exploration": exploration.clone()}

    def update_on_device(self, batch: Tensors) -> Tensors:
        policy = self.policy
        rewards = clip_rewards(batch["reward"], self.settings.reward_clip)
        rows = self.with_returns(batch | {"reward": rewards})
        if self.settings.normalize_returns:
            policy.returns.observe(rewards, batch["valid"])
            change = policy.returns.rescale(rows["return"], rows["value"], rows["valid"])
            change.apply_to(policy.value_parameters())
        for minibatch in self.shuffled(rows | {"return": policy.returns(rows["return"])}):
            errors = self.predicted(minibatch) - minibatch["return"]
            loss = share_of_mean(0.5 * errors.square(), minibatch["valid"])
            self.descend(self.optimizer, loss, value_loss=summed(loss)[0])
        policy.observe(batch)
        return {}

    def predicted(self, minibatch: Tensors) -> Tensor:
        """The standardised values [T, B] of the actions that were taken."""
        actions = minibatch["action"].long() * ~minibatch["final"][..., None]
        return self.policy(minibatch).gather(2, actions).squeeze(2)

    @torch.no_grad()
    def with_returns(self, batch: Tensors) -> Tensors:
        """Peng's Q(lambda) is the lambda-return of each state's best value."""
        best = self.in_reward_units(self.best_values(batch)).masked_fill_(batch["terminated"], 0)
        targets = gae(batch["reward"], best, batch["valid"], self.settings.gamma, self.settings.gae_lambda)
        return batch | {"return": targets.returns, "value": best}

    def best_values(self, batch: Tensors) -> Tensor:
        """The best legal action's value, [T + 1, B]. It needs no more memory than a minibatch does."""
        rows = {name: values for name, values in batch.items() if name != "orders"}
        pieces = side_by_side(rows, min(self.settings.minibatches, batch["valid"].shape[1]))
        values = torch.cat([self.policy(piece) for piece in pieces], 1)
        if MASK_KEY in batch:  # a final row may allow nothing
            values.masked_fill_(~batch[MASK_KEY] & batch[MASK_KEY].any(2, keepdim=True), FORBIDDEN_LOGIT)
        return values.amax(2)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"furthest": self._furthest}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._furthest = state["furthest"]
