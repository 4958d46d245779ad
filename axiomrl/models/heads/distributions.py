"""Action distributions. Unlike torch.distributions, they never make the host wait for the device.

Each is given the outputs of its linear layer, and masks and actions, with the rows last: [size, N].
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from axiomrl.config.settings import ModelSettings
from axiomrl.envs.spaces.actions import ActionLayout
from axiomrl.models.constants import FORBIDDEN_LOGIT, HALF_LOG_TWO_PI
from axiomrl.models.layers import initialized, joined, project

# Of the first noise of an integer with no bound. Narrow noise is lost in rounding, and leaves no gradient.
OPEN_COUNT_WIDTH = 4


class Distribution(NamedTuple):
    """The distribution of an action row. What the action space does not have is None."""

    probabilities: Tensor | None = None  # [N, options of all choices]
    mean: Tensor | None = None  # [N, values], before they are bounded
    std: Tensor | None = None


class Categorical(nn.Module):
    """Independent categorical choices, padded to the widest."""

    places: Tensor
    padding: Tensor

    def __init__(self, features: int, sizes: tuple[int, ...]) -> None:
        super().__init__()
        self.sizes = sizes
        self.size = len(sizes)
        self._is_even = len(set(sizes)) == 1
        self.logits = initialized(nn.Linear(features, sum(sizes)), gain=0.01)
        counts = torch.tensor(sizes).unsqueeze(1)
        options = torch.arange(max(sizes))
        places = (counts.cumsum(0) - counts + options).masked_fill(options >= counts, 0)
        self.register_buffer("places", places, persistent=False)
        self.register_buffer("padding", (options >= counts).unsqueeze(-1), persistent=False)

    def act(
        self, logits: Tensor, mask: Tensor | None, rng: torch.Generator | None, greedy: bool
    ) -> tuple[Tensor, Tensor]:
        """The options [choices, N] that are drawn, or the likeliest, and their log-probabilities [N]."""
        log_probs = self._log_probs(logits, mask)
        scores = log_probs
        if not greedy:  # samples by the Gumbel-max trick, which needs no host sync
            scores = log_probs.exp() / torch.empty_like(log_probs).exponential_(generator=rng)
        chosen = scores.argmax(1, keepdim=True)
        return chosen.squeeze(1).float(), log_probs.gather(1, chosen).sum((0, 1))

    def evaluate_actions(self, logits: Tensor, mask: Tensor | None, action: Tensor) -> tuple[Tensor, Tensor]:
        """The log-probabilities [N] of those actions, and the entropies [N]."""
        log_probs = self._log_probs(logits, mask)
        log_prob = log_probs.gather(1, action.long().unsqueeze(1)).sum((0, 1))
        return log_prob, -(log_probs.exp() * log_probs).sum((0, 1))

    def probabilities(self, logits: Tensor, mask: Tensor | None) -> Tensor:
        """The probabilities [options of all choices, N], with no padding."""
        padded = self._log_probs(logits, mask).exp()
        return joined([padded[choice, :size] for choice, size in enumerate(self.sizes)], 0)

    def _log_probs(self, logits: Tensor, mask: Tensor | None) -> Tensor:
        """The log-probabilities [choices, options, N], with padding."""
        if mask is not None:
            logits = logits.masked_fill(~mask, FORBIDDEN_LOGIT)
        if self._is_even:
            return logits.view(self.size, self.sizes[0], -1).log_softmax(1)
        # Padding must lose even to forbidden options, or an empty mask could leave the space.
        return logits[self.places].masked_fill(self.padding, 2 * FORBIDDEN_LOGIT).log_softmax(1)


class Gaussian(nn.Module):
    """Independent normal values, with a learned deviation that does not depend on the observation."""

    def __init__(self, features: int, size: int, initial_std: float | Tensor, speed: float) -> None:
        super().__init__()
        self.size = size
        self.speed = speed
        self.mean = initialized(nn.Linear(features, size), gain=0.01)
        # Adam moves a weight by about its rate each step. Left that slow, noise stays wide for so long that
        # a best action near a bound is never told apart from the bound.
        self.scaled_log_std = nn.Parameter(
            (torch.as_tensor(initial_std).double().log() / speed).float().expand(size).clone()
        )

    @property
    def log_std(self) -> Tensor:
        return self.speed * self.scaled_log_std

    def act(
        self, mean: Tensor, mask: Tensor | None, rng: torch.Generator | None, greedy: bool
    ) -> tuple[Tensor, Tensor]:
        """The values [size, N] that are drawn, or the means, and their log-probabilities [N]."""
        log_std = self.log_std.unsqueeze(1)
        deviations = torch.zeros_like(mean) if greedy else torch.empty_like(mean).normal_(generator=rng)
        return torch.addcmul(mean, deviations, log_std.exp()), self._log_prob(deviations, log_std.sum())

    def evaluate_actions(self, mean: Tensor, mask: Tensor | None, action: Tensor) -> tuple[Tensor, Tensor]:
        """The log-probabilities [N] of those actions, and the entropies [N]."""
        log_std = self.log_std.unsqueeze(1)
        log_volume = log_std.sum()
        log_prob = self._log_prob((mean - action) / log_std.exp(), log_volume)
        return log_prob, (log_volume + self.size * (0.5 + HALF_LOG_TWO_PI)).expand_as(log_prob)

    def _log_prob(self, deviations: Tensor, log_volume: Tensor) -> Tensor:
        return -0.5 * deviations.square().sum(0) - (log_volume + self.size * HALF_LOG_TWO_PI)


class ActionHead(nn.Module):
    """The joint distribution over an action row. Features, masks and actions are [N, size]."""

    def __init__(self, features: int, layout: ActionLayout, settings: ModelSettings) -> None:
        super().__init__()
        self.parts: list[Categorical | Gaussian] = []
        self.layers: list[nn.Linear] = []  # that of each part
        if layout.choice_sizes:
            self.choices = Categorical(features, layout.choice_sizes)
            self.parts.append(self.choices)
            self.layers.append(self.choices.logits)
        if layout.continuous_size:
            widths = [OPEN_COUNT_WIDTH if flag else 1 for part in layout.parts for flag in part.is_open_count]
            stds = settings.initial_std * torch.tensor(widths, dtype=torch.float64)
            self.gaussian = Gaussian(features, layout.continuous_size, stds, settings.std_speed)
            self.parts.append(self.gaussian)
            self.layers.append(self.gaussian.mean)

    def act(
        self, features: Tensor, mask: Tensor | None, rng: torch.Generator | None, greedy: bool
    ) -> tuple[Tensor, Tensor]:
        pieces = zip(self.parts, project(features, self.layers), strict=True)
        actions, log_probs = zip(
            *(part.act(outputs, _rows_last(mask), rng, greedy) for part, outputs in pieces), strict=True
        )
        return joined(list(actions), 0).t(), _total(log_probs)

    def distribution(self, features: Tensor, mask: Tensor | None) -> Distribution:
        """What `act` samples from."""
        found = Distribution()
        for part, outputs in zip(self.parts, project(features, self.layers), strict=True):
            if isinstance(part, Categorical):
                found = found._replace(probabilities=part.probabilities(outputs, _rows_last(mask)).t())
            else:
                found = found._replace(mean=outputs.t(), std=part.log_std.exp().expand_as(outputs.t()))
        return found

    def evaluate_actions(
        self, outputs: Sequence[Tensor], mask: Tensor | None, action: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The log-probabilities [N] of given actions, and the entropies, from the projections by `layers`."""
        pieces = zip(self.parts, outputs, action.t().split([part.size for part in self.parts]), strict=True)
        log_probs, entropies = zip(
            *(part.evaluate_actions(own, _rows_last(mask), piece) for part, own, piece in pieces), strict=True
        )
        return _total(log_probs), _total(entropies)


def _rows_last(mask: Tensor | None) -> Tensor | None:
    return None if mask is None else mask.t()


def _total(terms: tuple[Tensor, ...]) -> Tensor:
    return sum(terms[1:], terms[0])
