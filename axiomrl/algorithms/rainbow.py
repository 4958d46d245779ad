"""Rainbow (Hessel et al. 2018): DQN with six additions, each of which can be switched off."""

from typing import Any

import torch
from torch import Tensor, nn

from axiomrl.algorithms.dqn import DQN
from axiomrl.algorithms.parts.from_replay import Minibatch
from axiomrl.config.own_settings import Setting, Uses, own_values
from axiomrl.config.settings import Config, ModelSettings
from axiomrl.config.traits import Unused
from axiomrl.envs.spaces.layout import Fields, Layout
from axiomrl.envs.spaces.observations import MASK_KEY
from axiomrl.models.action_values import QPolicy
from axiomrl.models.carry import carried_by
from axiomrl.models.heads.atoms import VALUE_LIMIT_HELP, Atoms
from axiomrl.models.heads.explorers import HeldNoise, ValueHead, best_allowed
from axiomrl.models.layers import initialized, last_layer_of
from axiomrl.models.policy import Decision, Tensors

FIRST_NOISE = 0.5
LONGEST_HOLD = 1000  # the most steps for which an episode keeps one draw of the weights' noise
WHEN_NOISY = Unused(
    lambda config: own_values(RAINBOW, config).noisy,
    "it explores by noisy weights, unless you add --no-noisy",
)
WITH_ONE_ATOM = Unused(lambda config: own_values(RAINBOW, config).atoms == 1, "there is one atom")


class NoisyLinear(nn.Linear):
    """Weights with factorised noise of a learned size (Fortunato et al. 2018). Each row has its own draw."""

    def __init__(self, inputs: int, outputs: int, is_noisy: bool) -> None:
        super().__init__(inputs, outputs)
        self.spread = nn.Linear(inputs, outputs) if is_noisy else None
        for parameter in self.spread.parameters() if self.spread else ():
            nn.init.constant_(parameter, FIRST_NOISE / inputs**0.5)

    def sample(self, values: Tensor, noise: Tensor | None) -> Tensor:
        """The outputs for normal draws [N, inputs + outputs]. Without those, it gives their mean."""
        outputs = self(values)
        if self.spread is None or noise is None:
            return outputs
        before, after = (noise.abs().sqrt_() * noise.sign()).split([self.in_features, self.out_features], 1)
        return torch.addcmul(outputs, self.spread(values * before), after)


class RainbowHead(ValueHead):
    """Gives each action's distribution of returns, or with one atom its value alone."""

    def __init__(self, features: int, options: int, settings: ModelSettings) -> None:
        super().__init__()
        own = own_values(RAINBOW, settings)
        self._dueling = own.dueling
        self._shape = options + own.dueling, own.atoms  # the state's value comes last
        self.atoms = Atoms(own.atoms, own.value_limit, own.even_atoms) if own.atoms > 1 else None
        self.hidden = NoisyLinear(features, features, own.noisy)
        self.last = initialized(NoisyLinear(features, self._shape[0] * own.atoms, own.noisy), gain=0.1)
        self.noise_size = (3 * features + self.last.out_features) * own.noisy

    def outputs(self, features: Tensor, noise: Tensor | None = None) -> Tensor:
        """The logits [N, options, atoms], or with one atom the values. `noise` is [N, noise_size]."""
        first, second = (None, None) if noise is None else noise.tensor_split([2 * features.shape[1]], 1)
        outputs = self.last.sample(self.hidden.sample(features, first).relu(), second).unflatten(
            1, self._shape
        )
        if not self._dueling:
            return outputs
        advantages, value = outputs.tensor_split([-1], 1)
        return advantages + (value - advantages.mean(1, keepdim=True))

    def means(self, outputs: Tensor) -> Tensor:
        """The values that such outputs stand for."""
        return self.atoms.mean(outputs) if self.atoms else outputs.squeeze(-1)

    def forward(self, features: Tensor) -> Tensor:
        return self.means(self.outputs(features))

    def value_parameters(self) -> list[Tensor]:
        """The last layer, which gives the values or their logits. Its noise is left to go on exploring."""
        return last_layer_of(self.last)

    def draw_noise(self, features: Tensor) -> Tensor:
        return features.new_empty(len(features), self.noise_size).normal_()


class RainbowPolicy(QPolicy):
    """It carries its draw of noise, since a distant goal takes many steps that follow one plan."""

    kind = "rainbow"
    acts_as_its_base = True
    carried_noise = HeldNoise.CARRIED

    def __init__(self, layout: Layout, settings: ModelSettings) -> None:
        super().__init__(layout, settings)
        self.head = RainbowHead(self.actor.size, layout.actions.choice_sizes[0], settings)
        self.noise = HeldNoise(self.head.noise_size, LONGEST_HOLD)

    @property
    def carried(self) -> Fields:
        return super().carried | (self.noise.carried if self.head.noise_size else {})

    def act(self, rows: Tensors, noise: torch.Generator | None = None, greedy: bool = False) -> Decision:
        head = self.head
        if not head.noise_size:
            return super().act(rows, noise, greedy)
        features, state = self.actor.step(self.prepare(rows), rows)
        carry = self.noise(rows, noise, greedy)
        values = head.means(head.outputs(features, None if greedy else carry["held_noise"]))
        action, log_prob = head.choose(values, rows.get(MASK_KEY), noise, greedy)
        return Decision(action, log_prob, carried_by(state) | carry)


class RAINBOW(DQN):
    """`--n-step 1` and `--no-prioritized` switch those two off. With atoms alone, it is C51."""

    preset = ("dqn", "rainbow")
    network = RainbowPolicy
    scales_rewards = True
    uses = Uses("exploration_share", "final_exploration", unused=WHEN_NOISY)
    atoms = Setting(
        51,
        "Atoms of a distribution of returns; with 1, only the mean is learned.",
        low=1,
        high=1001,
        lifelong=True,
    )
    value_limit = Setting(1e4, VALUE_LIMIT_HELP, low=1e-6, lifelong=True, unused=WITH_ONE_ATOM)
    even_atoms = Setting(
        False,
        "Space the atoms evenly, as the papers do, and not more closely near 0.",
        lifelong=True,
        unused=WITH_ONE_ATOM,
    )
    noisy = Setting(
        True, "Explore by learned noise in the weights, and not by random actions.", lifelong=True
    )
    dueling = Setting(True, "Learn a state's value and its advantages apart.", lifelong=True)
    double = Setting(True, "Choose the next action with the current network, and not the target one.")

    def __init__(self, policy: RainbowPolicy, settings: Config) -> None:
        super().__init__(policy, settings)
        self.scales_rewards &= self.atoms == 1 or not self.even_atoms  # whose limit is in the env's units

    def exploration(self, progress: float) -> float:
        return 0 if self.noisy else super().exploration(progress)

    def learn(self, batch: Minibatch) -> Tensor:
        policy = self.policy
        head = policy.head
        target_head: Any = self.target[1]
        with torch.no_grad():
            next_parts = policy.prepare(batch.next_rows)
            ahead = target_head.outputs(self.target[0](next_parts))
            values = head(policy.actor(next_parts)) if self.double else head.means(ahead)
            ahead = _of_actions(ahead, best_allowed(values, batch.next_rows.get(MASK_KEY)))
        features = policy.actor(policy.prepare(batch.rows))
        outputs = head.outputs(features, head.draw_noise(features) if self.noisy else None)
        taken = _of_actions(outputs, batch.action.long())
        next_values = head.means(ahead)
        statistics = {"value": next_values.mean()}
        if head.atoms:
            head.atoms.observe(next_values, batch.reward, batch.discount)
            backup = head.atoms.probabilities(ahead), batch.reward, batch.discount
            target = head.atoms.backed_up(*backup)
            statistics["clipped_returns"] = head.atoms.clipped_share(*backup)
            divergence = torch.xlogy(target, target.clamp(min=1e-30)) - target * head.atoms.log_probs(taken)
            losses = errors = divergence.sum(1)
        else:
            errors = taken[:, 0] - batch.reward - batch.discount * ahead[:, 0]
            losses = 0.5 * errors.square()
        loss = (batch.weight * losses).mean()
        self.descend(self.optimizer, loss, value_loss=loss, **statistics)
        self.move_targets()
        return errors


def _of_actions(outputs: Tensor, actions: Tensor) -> Tensor:
    return outputs.gather(1, actions[..., None].expand(-1, -1, outputs.shape[2])).squeeze(1)
