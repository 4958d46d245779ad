"""Behaviour cloning: makes the dataset's actions likely. The critic is left as it was."""

from torch import Tensor

from axiomrl.algorithms.parts.from_replay import Minibatch
from axiomrl.algorithms.parts.offline import Offline
from axiomrl.config.own_settings import Uses
from axiomrl.config.settings import Config
from axiomrl.models.policy import ActorCriticPolicy


class BC(Offline):
    preset = "bc"
    uses = Uses("rnn")
    ignores_rewards = True  # so its .npz dataset may lack them

    def __init__(self, policy: ActorCriticPolicy, settings: Config) -> None:
        super().__init__(policy, settings)
        self.optimizer = self.optimizer_of(policy.actor, policy.head)

    def learn(self, batch: Minibatch) -> Tensor:
        log_prob = self.policy.log_prob(self.policy.prepare(batch.rows), batch.rows, batch.action)
        loss = -(batch.weight * log_prob).mean()
        self.descend(self.optimizer, loss, policy_loss=loss)
        return log_prob
