"""Turns raw observation parts, on the device, into normalised floats that a network can take."""

import math

import torch
from torch import Tensor, nn

from axiomrl.config.settings import ModelSettings
from axiomrl.device.collectives import largest, summed
from axiomrl.device.staging import Tensors
from axiomrl.envs.layout import Layout
from axiomrl.envs.observations import ObservationPart, image_axes
from axiomrl.models.constants import NORMALIZED_LIMIT
from axiomrl.models.keys import entity_sets, parts_named

SMALLEST_STD = 1e-4
# A deviation is at least this share of its mean, which hides float32's rounding, and at least this much.
LEAST_OF_MEAN, LEAST_AT_ALL = 1e-6, 1e-12
OUTLIER = 1000  # times an element's usual size, or times 1 if that is more
GAP = 100  # between an element's largest size and all its others
# Of the full range. Early on most pixels have never changed, and a new view would put them all at the limit.
SMALLEST_PIXEL_STD = 0.05


class Normalizer(nn.Module):
    """The running mean and deviation: buffers, which travel with the weights. It starts as the identity."""

    mean: Tensor
    std: Tensor
    count: Tensor

    def __init__(self, shape: tuple[int, ...] = (), smallest_std: float = SMALLEST_STD) -> None:
        super().__init__()
        self._variance_floor = smallest_std**2
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("std", torch.ones(shape))
        self.register_buffer("count", torch.zeros(()))

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.mean).div_(self.std)

    def restore(self, normalized: Tensor) -> Tensor:
        """Undoes `forward`."""
        return torch.addcmul(self.mean, normalized, self.std)

    @torch.no_grad()
    def update(self, values: Tensor, valid: Tensor) -> None:
        """Merges in the valid ones of `values` [*valid.shape, *shape] (Chan, Golub and LeVeque, 1979)."""
        values = values.reshape(-1, *self.mean.shape).float()
        valid = valid.reshape(-1, *[1] * self.mean.ndim)
        added, total = summed(valid.sum().float(), torch.where(valid, values, 0).sum(0))
        batch_mean = total / added
        batch_variance = summed(torch.where(valid, values - batch_mean, 0).square().sum(0))[0] / added

        share = added / (self.count + added)
        shift = batch_mean - self.mean
        variance = self.std.square().lerp(batch_variance, share) + shift.square() * share * (1 - share)

        usable = variance.isfinite().all()  # not so for an empty batch, an overflow or a NaN
        self.mean.copy_(torch.where(usable, self.mean + shift * share, self.mean))
        self.std.copy_(torch.where(usable, variance.clamp(min=self._variance_floor).sqrt(), self.std))
        self.count += torch.where(usable, added, 0)

    def _merge(self, values: Tensor, counted: Tensor, earlier: Tensor, least: Tensor | float) -> Tensor:
        """As `update`, for each element by itself and in float64, whose squares cannot overflow.

        `counted` flags `values` [N, *shape], and the statistics so far weigh as `earlier` values. Returns
        how many were added.
        """
        values = torch.where(counted, values, 0).double()
        added, total = summed(counted.sum(0).double(), values.sum(0))
        batch_mean = total / added
        batch_variance = summed(values.sub_(batch_mean).mul_(counted).square_().sum(0))[0] / added

        share, shift = added / (earlier + added), batch_mean - self.mean
        variance = (1 - share) * (
            self.std.double().square() + share * shift.square()
        ) + share * batch_variance
        mean, usable = batch_mean - (1 - share) * shift, variance.isfinite()
        std = torch.maximum(variance.sqrt(), (LEAST_OF_MEAN * mean.abs()).clamp(min=least))
        self.mean.copy_(torch.where(usable, mean, self.mean))
        self.std.copy_(torch.where(usable, std, self.std))
        return torch.where(usable, added, 0)


class ObservationNormalizer(Normalizer):
    """Works in any units, and leaves out absurd values, such as a sensor's for "nothing seen".

    An element's usual size is the geometric mean of its values other than 0, which outliers hardly move.
    Its one largest size is left out too if all others are far below: clipped, a constant loses nothing.
    """

    log_size: Tensor
    sized: Tensor
    top_sizes: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__(shape)
        self.register_buffer("log_size", torch.zeros(shape))
        self.register_buffer("sized", torch.zeros(shape))  # how many values that is the mean of
        self.register_buffer("top_sizes", torch.zeros(2, *shape))  # the largest, and the largest below that

    @torch.no_grad()
    def update(self, values: Tensor, valid: Tensor) -> None:
        values = values.reshape(-1, *self.mean.shape).float()
        valid, sizes = valid.reshape(-1, *[1] * self.mean.ndim), values.abs()
        has_size = valid & (sizes > 0)
        rows, added, total = summed(
            valid.sum().float(), has_size.sum(0).float(), torch.where(has_size, sizes, 1).log_().sum(0)
        )
        self.sized += added
        self.log_size += (total - added * self.log_size) / self.sized.clamp(min=1)
        top, second = self._note_top_sizes(sizes.mul_(valid).nan_to_num_(0))
        limit = OUTLIER * self.log_size.clamp(min=0).double().exp()
        limit = torch.where((second > 0) & (top > GAP * second), limit.minimum(GAP * second), limit)
        # Statistics that absurd values set, before anything else was known, are forgotten.
        earlier = self.count * (torch.maximum(self.mean.abs(), self.std) <= limit)
        self._merge(values, valid & (sizes <= limit.float()), earlier, LEAST_AT_ALL)
        self.count += rows

    def _note_top_sizes(self, sizes: Tensor) -> Tensor:
        top = largest(sizes.amax(0).maximum(self.top_sizes[0]))
        below = ((each * (each < top)).amax(0) for each in (sizes, self.top_sizes))
        return self.top_sizes.copy_(torch.stack([top, largest(torch.maximum(*below))]))


class Input(nn.Module):
    """Maps [N, *part.shape] to [N, *self.shape]."""

    def __init__(self, part: ObservationPart, shape: tuple[int, ...], normalizer: Normalizer | None) -> None:
        super().__init__()
        self.part, self.shape, self.normalizer = part, shape, normalizer

    def forward(self, raw: Tensor) -> Tensor:
        return self._normalized(raw.float())

    def counted(self, batch: Tensors) -> Tensor:
        """Flags the values of its part in a batch that statistics are taken of."""
        return batch["valid"]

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


class RawInput(Input):
    """Gives the part as it is stored."""

    def __init__(self, part: ObservationPart) -> None:
        super().__init__(part, part.shape, None)

    def forward(self, raw: Tensor) -> Tensor:
        return raw


class EntityInput(Input):
    """Gives [N, slots, features], normalised by statistics that all filled slots share."""

    def __init__(
        self, entities: ObservationPart, presence: ObservationPart | int | None, normalize: bool
    ) -> None:
        super().__init__(
            entities, entities.shape, ObservationNormalizer(entities.shape[-1:]) if normalize else None
        )
        self.presence = presence

    def forward(self, raw: Tensor) -> Tensor:
        values = super().forward(raw)
        if not isinstance(self.presence, int):
            return values
        is_presence = torch.arange(raw.shape[-1], device=raw.device) == self.presence % raw.shape[-1]
        return torch.where(is_presence, raw.float(), values)

    def filled(self, entities: Tensor, flags: Tensor | None) -> Tensor:
        """Which slots [..., slots] hold an entity. `flags` are those of `presence`, if it is a part."""
        if flags is not None:
            return flags != 0
        if isinstance(self.presence, int):
            return entities[..., self.presence] != 0
        return torch.ones_like(entities[..., 0], dtype=torch.bool)

    def counted(self, batch: Tensors) -> Tensor:
        flags = batch[self.presence.field] if isinstance(self.presence, ObservationPart) else None
        filled, valid = self.filled(batch[self.part.field], flags), batch["valid"]
        return filled & valid.view(*valid.shape, *[1] * (filled.ndim - valid.ndim))


def make_inputs(layout: Layout, settings: ModelSettings) -> list[Input]:
    """One for each part of the observation."""
    sets = dict(entity_sets(layout, settings))
    raw = parts_named(layout, settings.raw_keys, "raw_keys")
    inputs: list[Input] = []
    for part in layout.observations:
        if part in sets:
            inputs.append(EntityInput(part, sets[part], settings.normalize_obs and part not in raw))
        elif part in raw or part in sets.values():
            inputs.append(RawInput(part))
        else:
            inputs.append(make_input(part, settings.normalize_obs, settings.legacy))
    return inputs


def make_input(part: ObservationPart, normalize: bool, legacy: bool = True) -> Input:
    """Flags stay 0 and 1, so that an encoder can use them as a mask. `legacy` is that setting."""
    normalize = normalize and (legacy or not part.is_flags)
    if part.kind == "image":
        return ImageInput(part, normalize)
    if part.kind == "choices":
        return OneHotInput(part)
    kind = Normalizer if legacy else ObservationNormalizer
    return Input(part, part.shape, kind(part.shape) if normalize else None)
