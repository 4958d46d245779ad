"""What the algorithms with a deterministic actor share."""

from torch import nn

from axiomrl.algorithms.parts.off_policy import OffPolicy, needs_bounded_box
from axiomrl.config.own_settings import Uses
from axiomrl.config.settings import Config
from axiomrl.envs.spaces.layout import Layout
from axiomrl.models.action_values import DeterministicPolicy


class DeterministicActor(OffPolicy):
    """An actor and critics, each with a target network and an optimizer."""

    network = DeterministicPolicy
    uses = Uses("rnn", "target_rate", "actor_warmup")

    def __init__(self, policy: DeterministicPolicy, settings: Config) -> None:
        super().__init__(policy, settings)
        self.actor = nn.Sequential(policy.actor, policy.head)
        self.target_actor = self.target_of(self.actor)
        self.target = self.target_of(policy.critics)
        self.critic_optimizer = self.optimizer_of(policy.critics)
        self.actor_optimizer = self.optimizer_of(self.actor)
        self.actor_optimizer.warmup = settings.actor_warmup

    @classmethod
    def refusal(cls, layout: Layout, settings: Config) -> str:
        return needs_bounded_box(layout, settings.simulator) or super().refusal(layout, settings)
