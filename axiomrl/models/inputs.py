"""Turns raw observation parts, on the device, into floats that a network can take."""

import math

import torch
from torch import Tensor, nn

from axiomrl.envs.observations import ObservationPart, image_axes
from axiomrl.models.normalizer import Normalizer

NORMALIZED_LIMIT = 10


class Input(nn.Module):
    """Maps [N, *part.shape] to [N, *self.shape]."""

    def __init__(self, part: ObservationPart, shape: tuple[int, ...], normalize: bool) -> None:
        super().__init__()
        self.part, self.shape = part, shape
        self.normalizer = Normalizer(part.shape) if normalize else None

    def forward(self, raw: Tensor) -> Tensor:
        if self.normalizer is None:
            return raw.float()
        return self.normalizer(raw).clamp_(-NORMALIZED_LIMIT, NORMALIZED_LIMIT)


class ImageInput(Input):
    """Gives [N, channels, height, width], scaled by its bounds, whichever way the env lays it out."""

    def __init__(self, part: ObservationPart, normalize: bool) -> None:
        height, width = image_axes(part.shape)
        channels = [axis for axis in range(len(part.shape)) if axis not in (height, width)]
        shape = (math.prod(part.shape[axis] for axis in channels), part.shape[height], part.shape[width])
        super().__init__(part, shape, normalize and part.scale is None)
        self._channels_last = [0, *(axis + 1 for axis in (height, width, *channels))]

    def forward(self, raw: Tensor) -> Tensor:
        image = raw if self.part.scale else super().forward(raw)
        # Convolutions are fastest with channels last in memory, and bytes are the cheapest to reorder.
        image = image.permute(self._channels_last).contiguous().view(-1, *self.shape[1:], self.shape[0])
        if self.part.scale:
            image = image.to(torch.float32, copy=True).mul_(1 / self.part.scale)
        return image.permute(0, 3, 1, 2)


class OneHotInput(Input):
    """Gives the one-hot codes of all elements, end to end."""

    offsets: Tensor

    def __init__(self, part: ObservationPart) -> None:
        super().__init__(part, (sum(part.sizes),), normalize=False)
        sizes = torch.tensor(part.sizes)
        self.register_buffer("offsets", sizes.cumsum(0) - sizes - torch.tensor(part.starts), persistent=False)

    def forward(self, raw: Tensor) -> Tensor:
        places = raw.reshape(-1, len(self.part.sizes)) + self.offsets
        return torch.zeros(places.shape[0], *self.shape, device=raw.device).scatter_(1, places, 1.0)


def make_input(part: ObservationPart, normalize: bool) -> Input:
    if part.kind == "image":
        return ImageInput(part, normalize)
    return OneHotInput(part) if part.kind == "choices" else Input(part, part.shape, normalize)
