"""Turns raw observation parts, on the device, into what an encoder takes: mostly normalised floats."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from axiomrl.config.settings import ModelSettings
from axiomrl.device.staging import Tensors
from axiomrl.envs.spaces.layout import Layout
from axiomrl.envs.spaces.observations import LOW_BITS, TASK, ObservationPart, image_axes
from axiomrl.errors import SettingsError
from axiomrl.models.constants import NORMALIZED_LIMIT
from axiomrl.models.keys import entity_sets, parts_named
from axiomrl.models.normalizers import SMALLEST_STD, Normalizer, ObservationNormalizer

# Of the full range. Early on most pixels have never changed, and a new view would put them all at the limit.
SMALLEST_PIXEL_STD = 0.05


class Input(nn.Module):
    """Maps [N, *part.shape] to [N, *self.shape]."""

    def __init__(self, part: ObservationPart, shape: tuple[int, ...], normalizer: Normalizer | None) -> None:
        super().__init__()
        self.part = part
        self.shape = shape
        self.normalizer = normalizer
        # The arrays that it reads: its part's, and the remainders if it centres the part.
        stored = part.with_remainders if isinstance(normalizer, ObservationNormalizer) else [part]
        self.fields = [own.field for own in stored]

    def forward(self, raw: Tensor, *remainders: Tensor) -> Tensor:
        return self._normalized(raw.float(), *remainders)

    @property
    def needs_remainders(self) -> bool:
        """Whether the differences that it has learned to show are too small for the part's float32 alone."""
        normalizer = self.normalizer if self.part.remainders else None
        return isinstance(normalizer, ObservationNormalizer) and normalizer.outruns_float32

    def select(self, rows: Tensors) -> list[Tensor]:
        """The arguments of `forward`. Rows from an env of float32 have no remainders."""
        return [rows[self.part.field], *(rows[field] for field in self.fields[1:] if field in rows)]

    def counted(self, batch: Tensors) -> Tensor:
        """Flags the values of its part in a batch that statistics are taken of."""
        return batch["valid"]

    def observe(self, batch: Tensors, valid: Tensor) -> None:
        """Updates the normaliser from trajectories [T + 1, B, ...]."""
        if self.normalizer is not None:
            raw, *remainders = self.select(batch)
            self.normalizer.update(raw, valid, *remainders)

    def _normalized(self, values: Tensor, *remainders: Tensor) -> Tensor:
        if self.normalizer is None:
            return values
        # Centred before the remainders are added, so a small difference between large values survives.
        centred = values - self.normalizer.mean
        for place in range(len(self.fields) - 1):
            if place < len(remainders):
                centred += remainders[place]
            centred -= self.normalizer.get_buffer("mean_remainders")[place]
        return centred.div_(self.normalizer.std).clamp_(-NORMALIZED_LIMIT, NORMALIZED_LIMIT)


class ImageInput(Input):
    """Gives [N, channels, height, width], scaled by its bounds, whichever way the env lays it out."""

    def __init__(self, part: ObservationPart, normalize: bool) -> None:
        axes = image_axes(part.shape)
        others = [axis for axis in range(len(part.shape)) if axis not in axes]
        height, width = (part.shape[axis] for axis in axes)
        channels = math.prod(part.shape[axis] for axis in others)
        smallest_std = SMALLEST_PIXEL_STD if part.scale else SMALLEST_STD
        normalizer = Normalizer((height, width, channels), smallest_std) if normalize else None
        super().__init__(part, (channels, height, width), normalizer)
        self._order = [0, *(axis + 1 for axis in (*axes, *others))]

    def forward(self, raw: Tensor, *remainders: Tensor) -> Tensor:
        return self._normalized(self._channels_last(raw)).permute(0, 3, 1, 2)

    def observe(self, batch: Tensors, valid: Tensor) -> None:
        if self.normalizer is not None:  # pixels are many, so one row of each column, at spread-out times
            raw = batch[self.part.field]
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

    def forward(self, raw: Tensor, *remainders: Tensor) -> Tensor:
        places = raw.reshape(-1, len(self.part.sizes)) + self.offsets
        return torch.zeros(places.shape[0], *self.shape, device=raw.device).scatter_(1, places, 1.0)


class IdInput(Input):
    """Gives rows of an embedding table as int64. Its `shape` is that of their vectors: see `Embeddings`.

    A grid is given as [N, height, width, layers], with its history among the layers.
    """

    def __init__(self, part: ObservationPart, size: int) -> None:
        shape, order = (*part.shape, size), []
        if part.is_grid:
            axes = [axis + (part.history > 1) for axis in image_axes(part.frame)]
            others = [axis for axis in range(len(part.shape)) if axis not in axes]
            layers = math.prod(part.shape[axis] for axis in others)
            shape = (layers * size, *(part.shape[axis] for axis in axes))
            order = [0, *(axis + 1 for axis in (*axes, *others))]
        super().__init__(part, shape, None)
        self.size = size
        self.count = part.id_range[1] - part.id_range[0] + 1
        self._order = order

    def forward(self, raw: Tensor, *remainders: Tensor) -> Tensor:
        if self._order:
            raw = raw.permute(self._order).reshape(-1, *self.shape[1:], self.shape[0] // self.size)
        return raw.long() - self.part.id_range[0] if self.part.id_range[0] else raw.long()


class LastActionInput(Input):
    """Gives the last action as the env took it, with its choices one-hot, and the last reward.

    That comes as its sign and as sign * log(1 + size), so that a reward of any size can be read.
    """

    places: Tensor
    options: Tensor
    limits: Tensor

    def __init__(self, layout: Layout) -> None:
        actions = layout.actions
        sizes = actions.choice_sizes
        super().__init__(layout.last_action_part, (3 + sum(sizes) + actions.continuous_size,), None)
        self._choices = len(sizes)
        buffers = {
            "places": torch.tensor([place for place, size in enumerate(sizes) for _ in range(size)]).long(),
            "options": torch.tensor([option for size in sizes for option in range(size)]).float(),
            "limits": torch.from_numpy(actions.box_limits).float(),
        }
        for name, values in buffers.items():
            self.register_buffer(name, values, persistent=False)

    def forward(self, raw: Tensor, *remainders: Tensor) -> Tensor:
        reward, has_acted, action = raw[:, :1], raw[:, 1:2], raw[:, 2:]
        pieces = [has_acted, reward.sign(), reward.sign() * reward.abs().log1p()]
        if self._choices:
            pieces.append(has_acted * (action.index_select(1, self.places) == self.options))
        if self.limits.shape[1]:
            pieces.append(action[:, self._choices :].maximum(self.limits[0]).minimum(self.limits[1]))
        return torch.cat(pieces, 1)


class RawInput(Input):
    """Gives the part as it is stored, and integers other than bytes as int64, which can index a table."""

    def __init__(self, part: ObservationPart) -> None:
        super().__init__(part, part.shape, None)

    def forward(self, raw: Tensor, *remainders: Tensor) -> Tensor:
        return raw.long() if self.part.keeps_integers else raw


class EntityInput(Input):
    """Gives [N, slots, features], normalised by statistics that all filled slots share."""

    def __init__(
        self, entities: ObservationPart, presence: ObservationPart | int | None, normalize: bool
    ) -> None:
        normalizer = ObservationNormalizer(entities.shape[-1:], entities.remainders) if normalize else None
        super().__init__(entities, entities.shape, normalizer)
        self.presence = presence

    def forward(self, raw: Tensor, *remainders: Tensor) -> Tensor:
        values = super().forward(raw, *remainders)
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
    sets = dict(entity_sets(layout, settings))
    raw = parts_named(layout, settings.raw_keys, "raw_keys")
    unnormalized = [*raw, *parts_named(layout, settings.unnormalized_keys, "unnormalized_keys")]
    parts_named(layout, settings.embed_keys, "embed_keys")  # refuses an unknown key

    def make_input(part: ObservationPart) -> Input:
        if part.kind == "ids":
            return IdInput(part, settings.embed_size)
        if part in sets:
            return EntityInput(part, sets[part], settings.normalize_obs and part not in unnormalized)
        if part in raw or part in sets.values():
            return RawInput(part)
        if part.kind == "choices":
            return OneHotInput(part)
        # Flags stay 0 and 1, so that an encoder can use them as a mask.
        normalize = settings.normalize_obs and not part.is_flags and part not in unnormalized
        if part.kind == "image":
            return ImageInput(part, normalize)
        return Input(
            part, part.shape, ObservationNormalizer(part.shape, part.remainders) if normalize else None
        )

    inputs = list(map(make_input, layout.read_parts))
    if settings.observe_task:
        if any(part.key == TASK for part in layout.read_parts):
            raise SettingsError(f"--observe-task adds the key {TASK!r}, which the observation has already")
        inputs.append(OneHotInput(layout.task_part))
    return [*inputs, LastActionInput(layout)] if layout.last_action else inputs


def prepared(inputs: Iterable[Input], rows: Tensors) -> Tensors:
    """The parts of rows [N, ...] that those inputs read, by key, as an encoder takes them."""
    return {source.part.key: source(*source.select(rows)) for source in inputs}


def with_remainders(part: ObservationPart, values: Tensor) -> Tensors:
    """The float32 arrays that hold a part's values, by field. It is `write_remainders` for tensors."""
    terms = [values.float()]
    low = values % LOW_BITS if values.dtype == torch.int64 else 0
    left = (values - low).double() - terms[0] + low
    for _ in range(part.remainders):
        terms.append(left.float())
        left = left - terms[-1]
    return {stored.field: term for stored, term in zip(part.with_remainders, terms, strict=True)}
