"""From the policy's action rows to the env's values, in torch."""

import numpy as np
import torch
from torch import Tensor, nn

from axiomrl.envs.spaces.actions import ActionLayout, ActionPart
from axiomrl.models.heads.distributions import Distribution


class ActionDecoder(nn.Module):
    """Does what `ActionPart.decode` does, to the `span` of rows [N, action size] that holds that part."""

    numbers: Tensor

    def __init__(self, part: ActionPart, span: slice) -> None:
        super().__init__()
        self._part, self._span = part, span
        # float64 only where the space needs it, since some runtimes have none
        dtype = np.int64 if part.sizes else np.promote_types(part.dtype, np.float32)
        self.register_buffer("numbers", torch.from_numpy(np.stack(part.numbers).astype(dtype)))

    def forward(self, rows: Tensor) -> Tensor:
        values = self._part.env_values(rows[:, self._span].to(self.numbers.dtype), self.numbers, torch)
        return values.to(getattr(torch, self._part.dtype)).reshape(-1, *self._part.shape)


class DistributionDecoder(nn.Module):
    """Gives each part of the action its share of a distribution, in the env's shapes and units.

    Choices get probabilities [N, *shape, options], with 0 beyond a choice's own. A Box gets a mean and a std.
    """

    def __init__(self, layout: ActionLayout) -> None:
        super().__init__()
        self._layout = layout

    def forward(self, distribution: Distribution) -> list[tuple[Tensor, ...]]:
        probabilities, mean, std = distribution
        choices = list(probabilities.split(self._layout.choice_sizes, 1)) if probabilities is not None else []
        found: list[tuple[Tensor, ...]] = []
        for part, span in self._layout.spans:
            if part.sizes:
                widest = max(part.sizes)
                padded = [nn.functional.pad(each, (0, widest - each.shape[1])) for each in choices[span]]
                found.append((torch.stack(padded, 1).view(-1, *part.shape, widest),))
                continue
            assert mean is not None and std is not None
            own = slice(span.start - len(choices), span.stop - len(choices))
            centre, radius = (mean.new_tensor(each.tolist()) for each in part.bounds[:2])
            moments = mean[:, own] * radius + centre, std[:, own] * radius
            found.append(tuple(each.reshape(-1, *part.shape) for each in moments))
        return found
