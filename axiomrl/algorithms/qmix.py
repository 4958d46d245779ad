"""QMIX (Rashid et al. 2018): a team's value rises with each agent's, so each can act greedily by itself."""

import math

import torch
from torch import Tensor, nn

from axiomrl.algorithms.parts.q_learning import needs_one_choice
from axiomrl.algorithms.parts.returns import gae
from axiomrl.algorithms.pqn import PQN, StandardizedQPolicy
from axiomrl.config.own_settings import Setting, Uses, own_values
from axiomrl.config.settings import Config, ModelSettings
from axiomrl.envs.spaces.layout import Layout
from axiomrl.models.embeddings import Embeddings
from axiomrl.models.layers import last_layer_of
from axiomrl.models.policy import Tensors

HYPER_WIDTH = 64


class Mixer(nn.Module):
    """QMIX's monotonic mixer. A hypernetwork makes its weights, never negative, from the global state."""

    def __init__(self, state_size: int, agents: int, width: int) -> None:
        super().__init__()
        self.first, self.second, self.value = (
            nn.Sequential(nn.Linear(state_size, HYPER_WIDTH), nn.ReLU(), nn.Linear(HYPER_WIDTH, outputs))
            for outputs in (agents * width, width, 1)
        )
        self.bias = nn.Linear(state_size, width)

    def forward(self, utilities: Tensor, state: Tensor) -> Tensor:
        """The team's values [N], from its agents' [N, agents]."""
        weights = self.first(state).abs().unflatten(1, (utilities.shape[1], -1))
        hidden = nn.functional.elu((utilities[..., None] * weights).sum(1) + self.bias(state))
        return (hidden * self.second(state).abs()).sum(1) + self.value(state).squeeze(1)


class MixedPolicy(StandardizedQPolicy):
    """Its `value` is an agent's utility, which ranks its actions but is no return."""

    kind = "mixed"
    acts_as_its_base = True

    def __init__(self, layout: Layout, settings: ModelSettings) -> None:
        super().__init__(layout, settings)
        self._state_inputs = [source for source in self.all_inputs if source.part in layout.global_parts]
        self.state_embeddings = Embeddings(self._state_inputs)
        size = sum(math.prod(source.shape) for source in self._state_inputs)
        self.mixer = Mixer(size, layout.agents, own_values(QMIX, settings).mixing_size)

    def value_parameters(self) -> list[Tensor]:
        """The mixer's last layers, since it is the team's value that is standardised."""
        return last_layer_of(self.mixer.value) + last_layer_of(self.mixer.second)

    def mixed(self, utilities: Tensor, teams: Tensors) -> Tensor:
        """The values [T, envs] of utilities [T, envs, agents], in the state that those rows show."""
        prepared = {
            source.part.key: source(*(stored[:, :, 0].flatten(0, 1) for stored in source.select(teams)))
            for source in self._state_inputs
        }
        parts = self.state_embeddings(prepared).values()
        state = torch.cat([part.reshape(len(part), -1).float() for part in parts], 1)
        return self.mixer(utilities.flatten(0, 1), state).view(utilities.shape[:2])


class QMIX(PQN):
    """Learns the agents' mean reward, as PQN does. Its rows are [T, envs, agents, ...]."""

    policy: MixedPolicy
    preset = ("pqn", "qmix")
    network = MixedPolicy
    uses = Uses(critic="central", lockstep=True, self_play=False)
    mixing_size = Setting(32, "The width of the mixing network.", low=1, high=10_000, lifelong=True)

    @classmethod
    def refusal(cls, layout: Layout, settings: Config) -> str:
        if not layout.global_parts:
            return "is for teams, but this env has one agent"
        return needs_one_choice(layout) or ("" if layout.is_alone else "needs all agents to share one policy")

    def predicted(self, minibatch: Tensors) -> Tensor:
        """The teams' values of the actions that were taken. An agent that is absent adds nothing."""
        by_agent = {name: field.flatten(1, 2) for name, field in minibatch.items() if field.ndim > 2}
        utilities = super().predicted(by_agent).view_as(minibatch["final"])
        return self.policy.mixed(utilities * ~minibatch["final"], minibatch)

    @torch.no_grad()
    def with_returns(self, batch: Tensors) -> Tensors:
        """A team goes on while any agent does. At a time limit, it is valued by those that were cut off."""
        rows = batch | {"best": self.best_values(batch)}
        shape = (-1, self.policy.layout.agents)
        teams = {name: field.unflatten(1, shape) for name, field in rows.items() if name != "orders"}
        acted = teams["valid"]
        present = ~teams["final"]
        counted = torch.where(present.any(2, keepdim=True), present, acted.roll(1, 0) & ~teams["terminated"])
        values = self.in_reward_units(self.policy.mixed(teams.pop("best") * counted, teams)) * counted.any(2)
        reward = torch.where(acted, teams["reward"], 0).mean(2)
        valid = acted.any(2)
        returns = gae(reward, values, valid, self.settings.gamma, self.settings.gae_lambda).returns
        return teams | {"valid": valid, "return": returns, "value": values, "orders": batch["orders"]}

    def _orders(self, valid: Tensor) -> Tensors:
        return super()._orders(valid.unflatten(1, (-1, self.policy.layout.agents)).any(2))
