"""The heads of policies that learn from replay. Features and actions are [N, size].

`exploration` is the chance of a uniformly random action. It is a buffer, so it travels with the weights.
"""

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from axiomrl.envs.spaces.layout import Fields
from axiomrl.models.constants import FORBIDDEN_LOGIT, HALF_LOG_TWO_PI, LOG_STD_RANGE
from axiomrl.models.heads.distributions import Distribution
from axiomrl.models.layers import initialized, last_layer_of

NEAR_BOUND = 0.99  # tanh has no inverse at 1
ZETA_EXPONENT = 2


class HeldNoise(nn.Module):
    """Keeps each draw of normal noise for k steps, where k has a zeta distribution (Dabney et al. 2021).

    Most draws last one step, and a few last long. So a policy tries single actions and whole plans alike.
    """

    CARRIED = ("held_noise", "steps_held")
    chances: Tensor  # entry k - 1 is the chance that a draw is held for at most k steps

    def __init__(self, size: int, longest: int) -> None:
        super().__init__()
        self.carried: Fields = {"held_noise": ((size,), "float32"), "steps_held": ((1,), "float32")}
        chances = torch.arange(1.0, longest + 1) ** -ZETA_EXPONENT
        self.register_buffer("chances", chances.cumsum(0) / chances.sum(), persistent=False)

    def forward(
        self, rows: dict[str, Tensor], rng: torch.Generator | None, greedy: bool
    ) -> dict[str, Tensor]:
        """The next carry, whose `held_noise` [N, size] is this step's noise. A greedy step draws none."""
        held, steps_left = rows["held_noise"], rows["steps_held"]
        if not greedy:
            draw = torch.empty_like(steps_left).uniform_(generator=rng)
            further_steps = (draw > self.chances[:-1]).float().sum(1, keepdim=True)
            held = torch.where(steps_left > 0, held, torch.empty_like(held).normal_(generator=rng))
            steps_left = torch.where(steps_left > 0, steps_left - 1, further_steps)
        return {"held_noise": held, "steps_held": steps_left}


class Explorer(nn.Module):
    """A head that takes a uniformly random action with the chance `exploration`, which is epsilon."""

    exploration: Tensor
    samples: bool = False  # what it draws only explores, and is no part of the policy that it learns

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("exploration", torch.ones(()))

    def _exploring(self, action: Tensor, random: Tensor, rng: torch.Generator | None) -> Tensor:
        draws = torch.empty_like(action[:, :1]).uniform_(generator=rng)
        return torch.where(draws < self.exploration, random, action)


class ValueHead(Explorer):
    """Calling it gives the action values [N, options], and it takes the best."""

    def act(
        self, features: Tensor, mask: Tensor | None, rng: torch.Generator | None, greedy: bool
    ) -> tuple[Tensor, Tensor]:
        """Actions [N, 1], and zeros in place of log-probabilities."""
        return self.choose(self(features), mask, rng, greedy)

    def choose(
        self, values: Tensor, mask: Tensor | None, rng: torch.Generator | None, greedy: bool
    ) -> tuple[Tensor, Tensor]:
        """Does `act`, from action values."""
        action = best_allowed(values, mask).float()
        if not greedy:
            random = best_allowed(torch.empty_like(values).uniform_(generator=rng), mask).float()
            action = self._exploring(action, random, rng)
        return action, torch.zeros_like(action[:, 0])

    def distribution(self, features: Tensor, mask: Tensor | None) -> Distribution:
        """What `act` samples from: epsilon-greedy."""
        values = self(features)
        allowed = torch.ones_like(values) if mask is None else mask.float()
        greedy = torch.zeros_like(values).scatter(1, best_allowed(values, mask), 1.0)
        random = allowed / allowed.sum(1, keepdim=True).clamp(min=1)
        return Distribution(greedy + self.exploration * (random - greedy))


class DuelingHead(ValueHead):
    """Action values as a state's value plus centred advantages (Wang et al. 2016, eq. 9)."""

    def __init__(self, features: int, options: int) -> None:
        super().__init__()
        self.dueling = initialized(nn.Linear(features, options + 1), gain=0.1)  # the value comes last

    def forward(self, features: Tensor) -> Tensor:
        advantages, value = self.dueling(features).tensor_split([-1], 1)
        return advantages + (value - advantages.mean(1, keepdim=True))

    def value_parameters(self) -> list[Tensor]:
        """The last layer, bias first, which the values are proportional to."""
        return last_layer_of(self.dueling)


def best_allowed(values: Tensor, mask: Tensor | None) -> Tensor:
    """The option [N, 1] of the highest value."""
    return (values if mask is None else values.masked_fill(~mask, FORBIDDEN_LOGIT)).argmax(1, keepdim=True)


class BoundedHead(Explorer, ABC):
    """A head of actions from -1 to 1. Calling it gives the greedy actions.

    That is the tanh of a layer's output. If it `clips`, it is that output itself within the bounds.
    """

    def __init__(self, clips: bool = False) -> None:
        super().__init__()
        self._clips = clips

    def before_tanh(self, outputs: Tensor) -> Tensor:
        """The values whose tanh is the greedy action. Past a bound they go on rising, to keep a gradient."""
        if not self._clips:
            return outputs
        inside = outputs.clamp(-NEAR_BOUND, NEAR_BOUND)
        return 0.5 * ((1 + inside) / (1 - inside)).log() + (outputs - inside)

    def act(
        self, features: Tensor, mask: Tensor | None, rng: torch.Generator | None, greedy: bool
    ) -> tuple[Tensor, Tensor]:
        """Actions [N, size], and zeros in place of log-probabilities."""
        action = self(features) if greedy else self.sample(features, rng)[0]
        return action if greedy else self.or_random(action, rng), torch.zeros_like(action[:, 0])

    def or_random(self, action: Tensor, rng: torch.Generator | None) -> Tensor:
        """Replaces the share `exploration` of the actions by random ones."""
        return self._exploring(action, torch.empty_like(action).uniform_(-1, 1, generator=rng), rng)

    @abstractmethod
    def sample(self, features: Tensor, rng: torch.Generator | None = None) -> tuple[Tensor, ...]:
        """Returns sampled actions [N, size], and then anything else that the head knows of them."""


class SquashedHead(BoundedHead):
    """The tanh of a Gaussian whose deviation depends on the state (Haarnoja et al. 2018, appendix C)."""

    samples = True

    def __init__(self, features: int, size: int, clips: bool = False) -> None:
        super().__init__(clips)
        self.moments = initialized(nn.Linear(features, 2 * size), gain=0.01)

    def forward(self, features: Tensor) -> Tensor:
        return self.before_tanh(self.moments(features).chunk(2, 1)[0]).tanh()

    def distribution(self, features: Tensor, mask: Tensor | None) -> Distribution:
        """The Gaussian whose tanh is the action."""
        mean, log_std = self.moments(features).chunk(2, 1)
        return Distribution(mean=self.before_tanh(mean), std=log_std.clamp(*LOG_STD_RANGE).exp())

    def sample(self, features: Tensor, rng: torch.Generator | None = None) -> tuple[Tensor, ...]:
        """Actions that a gradient passes through, and their log-probabilities [N]."""
        mean, log_std = self.moments(features).chunk(2, 1)
        log_std = log_std.clamp(*LOG_STD_RANGE)
        deviations = mean.new_empty(mean.shape).normal_(generator=rng)
        raw = torch.addcmul(self.before_tanh(mean), deviations, log_std.exp())
        # log(1 - tanh(x)^2) is 2 (log 2 - x - softplus(-2x)), which stays finite.
        varying = (2 * (raw + nn.functional.softplus(-2 * raw)) - log_std).sum(1)
        fixed = 0.5 * deviations.square().sum(1) + mean.shape[1] * (HALF_LOG_TWO_PI + math.log(4))
        return raw.tanh(), varying - fixed


class DeterministicHead(BoundedHead):
    """One action for each state, and noise of a fixed size while it samples."""

    def __init__(self, features: int, size: int, std: float, clips: bool = False) -> None:
        super().__init__(clips)
        self.centre = initialized(nn.Linear(features, size), gain=0.01)
        self.std = std

    def forward(self, features: Tensor) -> Tensor:
        return self.before_tanh(self.centre(features)).tanh()

    def distribution(self, features: Tensor, mask: Tensor | None) -> Distribution:
        """The greedy action, and the noise around it."""
        action = self(features)
        return Distribution(mean=action, std=torch.full_like(action, self.std))

    def sample(self, features: Tensor, rng: torch.Generator | None = None) -> tuple[Tensor, ...]:
        action = self(features)
        return ((action + torch.empty_like(action).normal_(0, self.std, generator=rng)).clamp(-1, 1),)
