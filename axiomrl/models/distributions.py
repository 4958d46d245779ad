"""Action distributions. Unlike torch.distributions, they never make the host wait for the device."""

import math

import torch
from torch import Tensor, nn

from axiomrl.config.settings import ModelSettings
from axiomrl.envs.actions import ActionLayout
from axiomrl.models.encoders import joined
from axiomrl.models.layers import initialized

# Finite, so that a final row's empty mask gives a uniform choice and not NaN.
FORBIDDEN_LOGIT = -1e9
HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


class Choices(nn.Module):
    """Independent categorical choices, padded to the widest."""

    places: Tensor
    padding: Tensor

    def __init__(self, features: int, sizes: tuple[int, ...]) -> None:
        super().__init__()
        self.size, self._even = len(sizes), len(set(sizes)) == 1
        self.logits = initialized(nn.Linear(features, sum(sizes)), gain=0.01)
        counts, options = torch.tensor(sizes).unsqueeze(1), torch.arange(max(sizes))
        self.register_buffer("padding", options >= counts, persistent=False)
        places = (counts.cumsum(0) - counts + options).masked_fill(self.padding, 0)
        self.register_buffer("places", places, persistent=False)

    def act(
        self, features: Tensor, mask: Tensor | None, noise: torch.Generator | None, greedy: bool
    ) -> tuple[Tensor, Tensor]:
        log_probs = self._log_probs(features, mask)
        # The first of exponential clocks that run at these rates to ring is a fair sample.
        scores = (
            log_probs
            if greedy
            else log_probs.exp() / torch.empty_like(log_probs).exponential_(generator=noise)
        )
        chosen = scores.argmax(-1, keepdim=True)
        return chosen.squeeze(-1).float(), log_probs.gather(-1, chosen).sum((-2, -1))

    def judge(self, features: Tensor, mask: Tensor | None, action: Tensor) -> tuple[Tensor, Tensor]:
        log_probs = self._log_probs(features, mask)
        log_prob = log_probs.gather(-1, action.long().unsqueeze(-1)).sum((-2, -1))
        return log_prob, -(log_probs.exp() * log_probs).sum((-2, -1))

    def _log_probs(self, features: Tensor, mask: Tensor | None) -> Tensor:
        """[N, choices, options]."""
        logits = self.logits(features)
        if mask is not None:
            logits = torch.where(mask, logits, FORBIDDEN_LOGIT)
        if self._even:
            return logits.view(logits.shape[0], self.size, -1).log_softmax(-1)
        # Padding must lose even to forbidden options, or an empty mask could leave the space.
        return logits[:, self.places].masked_fill(self.padding, 2 * FORBIDDEN_LOGIT).log_softmax(-1)


class Gaussian(nn.Module):
    """Independent normal values, with a learned deviation that does not depend on the observation."""

    def __init__(self, features: int, size: int, initial_std: float, speed: float) -> None:
        super().__init__()
        self.size, self._speed = size, speed
        self.mean = initialized(nn.Linear(features, size), gain=0.01)
        # Adam moves a weight by about its rate each step. Left that slow, noise stays wide for so long that
        # a best action near a bound is never told apart from the bound.
        self.scaled_log_std = nn.Parameter(torch.full((size,), math.log(initial_std) / speed))

    @property
    def log_std(self) -> Tensor:
        return self._speed * self.scaled_log_std

    def act(
        self, features: Tensor, mask: Tensor | None, noise: torch.Generator | None, greedy: bool
    ) -> tuple[Tensor, Tensor]:
        mean, log_std = self.mean(features), self.log_std
        deviations = torch.zeros_like(mean) if greedy else torch.empty_like(mean).normal_(generator=noise)
        return torch.addcmul(mean, deviations, log_std.exp()), self._log_prob(deviations, log_std)

    def judge(self, features: Tensor, mask: Tensor | None, action: Tensor) -> tuple[Tensor, Tensor]:
        log_std = self.log_std
        log_prob = self._log_prob((action - self.mean(features)) / log_std.exp(), log_std)
        entropy = log_std.sum() + self.size * (0.5 + HALF_LOG_TWO_PI)
        return log_prob, entropy.expand_as(log_prob)

    def _log_prob(self, deviations: Tensor, log_std: Tensor) -> Tensor:
        return -0.5 * deviations.square().sum(-1) - (log_std.sum() + self.size * HALF_LOG_TWO_PI)


class ActionHead(nn.Module):
    """The joint distribution over an action row, from features [N, F]."""

    def __init__(self, features: int, layout: ActionLayout, settings: ModelSettings) -> None:
        super().__init__()
        self._parts: list[Choices | Gaussian] = []
        if layout.choice_sizes:
            self.choices = Choices(features, layout.choice_sizes)
            self._parts.append(self.choices)
        if layout.continuous_size:
            self.gaussian = Gaussian(
                features, layout.continuous_size, settings.initial_std, settings.std_speed
            )
            self._parts.append(self.gaussian)

    def act(
        self, features: Tensor, mask: Tensor | None, noise: torch.Generator | None, greedy: bool
    ) -> tuple[Tensor, Tensor]:
        """Actions [N, size] and their log-probabilities [N]."""
        actions, log_probs = zip(
            *(part.act(features, mask, noise, greedy) for part in self._parts), strict=True
        )
        return joined(list(actions)), _total(log_probs)

    def judge(self, features: Tensor, mask: Tensor | None, action: Tensor) -> tuple[Tensor, Tensor]:
        """The log-probabilities of given actions, and the entropies. Both [N]."""
        pieces = zip(self._parts, action.split([part.size for part in self._parts], -1), strict=True)
        log_probs, entropies = zip(
            *(part.judge(features, mask, piece) for part, piece in pieces), strict=True
        )
        return _total(log_probs), _total(entropies)


def _total(terms: tuple[Tensor, ...]) -> Tensor:
    return sum(terms[1:], terms[0])
