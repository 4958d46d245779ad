"""Turns raw observation parts, on the device, into normalised floats that a network can take."""

import math

import torch
from torch import Tensor, nn

from axiomrl.envs.observations import ObservationPart, image_axes
from axiomrl.models.constants import NORMALIZED_LIMIT
from axiomrl.models.normalizer import SMALLEST_STD, Normalizer, ObservationNormalizer

# Of the full range. Early on most pixels have never changed, and a new view would put them all at the limit.
SMALLEST_PIXEL_STD = 0.05


class Input(nn.Module):
    """Maps [N, *part.shape] to [N, *self.shape]."""

    def __init__(self, part: ObservationPart, shape: tuple[int, ...], normalizer: Normalizer | None) -> None:
        super().__init__()
        self.part, self.shape, self.normalizer = part, shape, normalizer

    def forward(self, raw: Tensor) -> Tensor:
        return self._normalized(raw.float())

    def observe(self, raw: Tensor, valid: Tensor) -> None:
        """Updates the normaliser from trajectories [T + 1, B, ...]."""
        if self.normalizer is not None:
            self.normalizer.update(raw, valid)

    def _normalized(self, values: Tensor) -> Tensor:
        if self.normalizer is None:
            return values
        return self.normalizer(values).clamp_(-NORMALIZED_LIMIT, NORMALIZED_LIMIT)


class ImageInput(Input):
    """Gives [N, channels, height, width], scaled by its bounds, whichever way the env lays it out."""

    def __init__(self, part: ObservationPart, normalize: bool) -> None:
        axes = image_axes(part.shape)
        others = [axis for axis in range(len(part.shape)) if axis not in axes]
        height, width = (part.shape[axis] for axis in axes)
        channels = math.prod(part.shape[axis] for axis in others)
        super().__init__(
            part,
            (channels, height, width),
            Normalizer((height, width, channels), SMALLEST_PIXEL_STD if part.scale else SMALLEST_STD)
            if normalize
            else None,
        )
        self._order = [0, *(axis + 1 for axis in (*axes, *others))]

    def forward(self, raw: Tensor) -> Tensor:
        return self._normalized(self._channels_last(raw)).permute(0, 3, 1, 2)

    def observe(self, raw: Tensor, valid: Tensor) -> None:
        if self.normalizer is not None:  # pixels are many, so one row of each column, at spread-out times
            columns = torch.arange(raw.shape[1], device=raw.device)
            rows = columns * (len(raw) - 1) // len(columns)
            self.normalizer.update(self._channels_last(raw[rows, columns]), valid[rows, columns])

    def _channels_last(self, raw: Tensor) -> Tensor:
        """Convolutions are fastest on this layout, and bytes are cheaper to reorder than floats."""
        image = raw.permute(self._order)
        if image.is_cpu and image.ndim == 4 and not image.is_contiguous():
            image = torch.stack(image.unbind(3), 3)  # twice as fast as one copy with such short runs
        image = image.contiguous().view(-1, *self.shape[1:], self.shape[0])
        return image.to(torch.float32, copy=True).mul_(1 / (self.part.scale or 1))


class OneHotInput(Input):
    """Gives the one-hot codes of all elements, end to end."""

    offsets: Tensor

    def __init__(self, part: ObservationPart) -> None:
        super().__init__(part, (sum(part.sizes),), None)
        sizes = torch.tensor(part.sizes)
        self.register_buffer("offsets", sizes.cumsum(0) - sizes - torch.tensor(part.starts), persistent=False)

    def forward(self, raw: Tensor) -> Tensor:
        places = raw.reshape(-1, len(self.part.sizes)) + self.offsets
        return torch.zeros(places.shape[0], *self.shape, device=raw.device).scatter_(1, places, 1.0)


def make_input(part: ObservationPart, normalize: bool, legacy: bool = True) -> Input:
    """Flags stay 0 and 1, so that an encoder can use them as a mask. `legacy` is that setting."""
    normalize = normalize and (legacy or not part.is_flags)
    if part.kind == "image":
        return ImageInput(part, normalize)
    if part.kind == "choices":
        return OneHotInput(part)
    kind = Normalizer if legacy else ObservationNormalizer
    return Input(part, part.shape, kind(part.shape) if normalize else None)
