"""Networks from prepared observation parts to one vector of features."""

import inspect
import math
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from axiomrl.config.parsing import with_switches
from axiomrl.config.settings import ModelSettings
from axiomrl.envs.spaces.observations import LAST_ACTION, TASK, ObservationPart
from axiomrl.errors import SettingsError
from axiomrl.models.dense import MLP, Dense, NormedDense
from axiomrl.models.embeddings import Embeddings
from axiomrl.models.inputs import EntityInput, IdInput, Input, RawInput
from axiomrl.models.layers import initialized, joined
from axiomrl.models.prototypes import built_once
from axiomrl.usercode.importing import import_object

Shape = tuple[int, ...]
MOST_GRID_CELLS = 64  # that the dense layer of `grid_cnn` reads
DROPOUT, BATCH_NORM = nn.modules.dropout._DropoutNd, nn.modules.batchnorm._BatchNorm


def nature_cnn(shape: Shape) -> nn.Sequential:
    """Mnih et al. 2015. Images under 36 pixels a side are too small for its kernels, and get finer ones."""
    kernels = [(8, 4, 0), (4, 2, 0), (3, 1, 0)] if min(shape[1:]) >= 36 else [(3, 1, 1), (3, 2, 1), (3, 2, 1)]
    layers = nn.Sequential()
    for (before, after), kernel in zip(pairwise((shape[0], 32, 64, 64)), kernels, strict=True):
        layers.extend([initialized(nn.Conv2d(before, after, *kernel)), nn.ReLU(inplace=True)])
    return _with_dense_layer(layers, shape, 512)


class FlattenChannelsLast(nn.Module):
    """Flattens in the order of a convolution's memory, which spares a copy and a slow gradient."""

    def forward(self, image: Tensor) -> Tensor:
        return image.permute(0, 2, 3, 1).flatten(1)


def minatar_cnn(shape: Shape) -> nn.Sequential:
    """One convolution, for grids of about 10 by 10 cells (Young and Tian 2019)."""
    layers = nn.Sequential(
        initialized(nn.Conv2d(shape[0], 16, 3)), nn.ReLU(inplace=True), FlattenChannelsLast()
    )
    return _with_dense_layer(layers, shape, 128)


def grid_cnn(shape: Shape) -> nn.Sequential:
    """For embedded ids. The first convolution sees every cell, and further ones halve the sides."""
    layers = nn.Sequential(initialized(nn.Conv2d(shape[0], 16, 3, padding=1)), nn.ReLU(inplace=True))
    channels, sides = 16, shape[1:]
    while math.prod(sides) > MOST_GRID_CELLS:
        layers.extend([initialized(nn.Conv2d(channels, 32, 3, 2, 1)), nn.ReLU(inplace=True)])
        channels, sides = 32, tuple((side + 1) // 2 for side in sides)
    return _with_dense_layer(layers.append(FlattenChannelsLast()), shape, 128)


class Residual(nn.Sequential):
    """Two convolutions, whose output is added to their input."""

    def __init__(self, channels: int) -> None:
        first, second = (nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))
        super().__init__(nn.ReLU(), first, nn.ReLU(inplace=True), second)

    def forward(self, image: Tensor) -> Tensor:
        return image + super().forward(image)


def impala_resnet(shape: Shape) -> nn.Sequential:
    """The large network of Espeholt et al. 2018."""
    layers = nn.Sequential()
    for before, after in pairwise((shape[0], 16, 32, 32)):
        layers.extend([nn.Conv2d(before, after, 3, padding=1), nn.MaxPool2d(3, 2, 1)])
        layers.extend([Residual(after), Residual(after)])
    return _with_dense_layer(layers.append(nn.ReLU()), shape, 256)


def _with_dense_layer(layers: nn.Sequential, shape: Shape, size: int) -> nn.Sequential:
    flat = layers(torch.zeros(1, *shape)).numel()
    layers.extend([nn.Flatten(), Dense(flat, size, "relu")])
    return layers.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


class ChannelNorm(nn.LayerNorm):
    def forward(self, image: Tensor) -> Tensor:
        return super().forward(image.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


def _with_layer_norms(network: nn.Sequential) -> nn.Sequential:
    layers = nn.Sequential()
    for layer in network:
        layers.append(
            NormedDense(layer.in_features, layer.out_features, "relu") if isinstance(layer, Dense) else layer
        )
        layers.extend([ChannelNorm(layer.out_channels)] if isinstance(layer, nn.Conv2d) else [])
    return layers


IMAGE_NETWORKS = {
    "auto": nature_cnn,
    "nature": nature_cnn,
    "resnet": impala_resnet,
    "minatar": minatar_cnn,
    "mlp": None,
}


class PartEncoder(nn.Module):
    """A convolutional network for each image or grid of ids, and one MLP for all other parts together."""

    def __init__(self, inputs: list[Input], settings: ModelSettings, further: int = 0) -> None:
        """The MLP also takes so many `further` features, which `forward` is then given."""
        super().__init__()
        self.image_keys, self.flat_keys = [], []
        self.images = nn.ModuleList()
        image_network = IMAGE_NETWORKS.get(settings.encoder, nature_cnn)
        grid_network = grid_cnn if settings.encoder in ("auto", "set") else image_network
        self.embeddings = Embeddings(inputs)
        flat_size = further
        for source in inputs:
            if source.part.kind == "image" and image_network and isinstance(source, RawInput):
                field = source.part.field
                raise SettingsError(f"--raw-keys names the image {field}, which needs your own encoder")
            cnn = grid_network if source.part.is_grid else image_network
            if cnn and source.part.is_spatial:
                self.image_keys.append(source.part.key)
                network = cnn(source.shape)
                self.images.append(_with_layer_norms(network) if settings.layer_norm else network)
            else:
                self.flat_keys.append(source.part.key)
                flat_size += math.prod(source.shape)
        self.mlp = (
            MLP(flat_size, settings.hidden, settings.activation, settings.layer_norm) if flat_size else None
        )

    def forward(self, parts: dict[str, Tensor], *further: Tensor) -> Tensor:
        parts = self.embeddings(parts)
        features = [self.images[index](parts[key]) for index, key in enumerate(self.image_keys)]
        if self.mlp is not None:
            flat = [*(_floats(parts[key]) for key in self.flat_keys), *further]
            features.append(self.mlp(joined(flat, 1)))
        return joined(features)


class SetEncoder(nn.Module):
    """Deep Sets (Zaheer et al. 2017): an MLP for each entity, then the mean and maximum of those present.

    That MLP also sees the flat parts, so that it can tell where an entity is from the agent.
    """

    def __init__(
        self, inputs: list[Input], settings: ModelSettings, masks: Any = None, size: int = 64
    ) -> None:
        """`size` is the width of that MLP. `masks` has been read by now: see `entity_sets`."""
        super().__init__()
        if type(size) is not int or not 1 <= size <= 100_000:
            raise SettingsError(
                f"the set encoder's size must be a whole number from 1 to 100000, not {size!r}"
            )
        self.sets = [source for source in inputs if isinstance(source, EntityInput)]
        masks = [source.presence for source in self.sets if isinstance(source.presence, ObservationPart)]
        if not set(masks) <= {source.part for source in inputs}:
            raise SettingsError("--critic-keys hides the mask of a set that the actor sees")
        others = [source for source in inputs if source not in self.sets and source.part not in masks]
        context = [source for source in others if source.part.kind not in ("image", "ids")]
        self._context_keys = [source.part.key for source in context]
        context_size = sum(math.prod(source.shape) for source in context)
        self.entities = nn.ModuleList(
            MLP(source.shape[-1] + context_size, (size, size), "relu") for source in self.sets
        )
        self.rest = PartEncoder(others, settings, sum(2 * size * own.part.history for own in self.sets))

    def forward(self, parts: dict[str, Tensor]) -> Tensor:
        context = [_floats(parts[key]) for key in self._context_keys]
        pooled = []
        for source, network in zip(self.sets, self.entities, strict=True):
            entities = parts[source.part.key]
            flags = parts[source.presence.key] if isinstance(source.presence, ObservationPart) else None
            filled = source.filled(entities, flags).unsqueeze(-1)
            slot_axes = [None] * (entities.ndim - 2)
            beside = [values[:, *slot_axes].expand(*entities.shape[:-1], -1) for values in context]
            seen = torch.cat([entities * filled, *beside], -1)
            # A ReLU's output is never below 0, so an empty slot cannot raise the maximum.
            features = network(seen.flatten(0, -2)).view(*seen.shape[:-1], -1) * filled
            pooled += [_flat(features.sum(-2) / filled.sum(-2).clamp(min=1)), _flat(features.amax(-2))]
        return self.rest(parts, *pooled)


class UserEncoder(nn.Module):
    """The user's network: given one shape and one tensor, or dicts of them where there are several parts."""

    def __init__(self, inputs: list[Input], path: str, kwargs: dict[str, Any], seed: int = 0) -> None:
        super().__init__()
        # The last action and the task go past it, so that their flags suit any encoder as it is.
        self.passed_keys = [source.part.key for source in inputs if source.part.root in (LAST_ACTION, TASK)]
        inputs = [source for source in inputs if source.part.key not in self.passed_keys]
        shapes = {source.part.key: source.shape for source in inputs}
        self.input_keys = list(shapes)
        self.embeddings = Embeddings(inputs)
        make, arguments = import_object(path), [shapes if len(shapes) > 1 else inputs[0].shape]
        build = partial(built_with_kwargs, f"the encoder {path}", make, arguments, kwargs)
        given = repr((arguments, kwargs))
        self.network = built_once((make if isinstance(make, Hashable) else path, given), seed, build)
        if not isinstance(self.network, nn.Module):
            raise SettingsError(f"the encoder {path} must be a torch.nn.Module")

    def forward(self, parts: dict[str, Tensor]) -> Tensor:
        own = self.embeddings({key: parts[key] for key in self.input_keys})
        features = _flat(self.network(own if len(own) > 1 else own[self.input_keys[0]]))
        return joined([features, *(parts[key] for key in self.passed_keys)])


def make_encoder(inputs: list[Input], settings: ModelSettings) -> tuple[nn.Module, int]:
    """The encoder, and how many features it gives."""
    encoder: nn.Module
    if settings.encoder in IMAGE_NETWORKS:
        if settings.encoder_kwargs:
            raise SettingsError(
                f"--encoder {settings.encoder} takes no kwargs; they are for set, or your own"
            )
        encoder = PartEncoder(inputs, settings)
    elif settings.encoder == "set":
        encoder = built_with_kwargs(
            "the encoder set", SetEncoder, [inputs, settings], settings.encoder_kwargs
        )
    elif ":" in settings.encoder:
        encoder = UserEncoder(inputs, settings.encoder, settings.encoder_kwargs, getattr(settings, "seed", 0))
    else:
        names = ", ".join(IMAGE_NETWORKS)
        raise SettingsError(
            f"unknown encoder {settings.encoder!r}; use {names}, set, module:Class or file.py:Class"
        )
    with torch.no_grad(), in_eval_mode(encoder):
        features = encoder({source.part.key: _blank(source) for source in inputs})
    return encoder, features.shape[1]


def built_with_kwargs(what: str, make: Any, arguments: list[Any], kwargs: dict[str, Any]) -> Any:
    """Calls a constructor with the user's kwargs. If they do not fit, the error names it as `what`."""
    try:
        inspect.signature(make).bind(*arguments, **kwargs)
    except TypeError as error:
        raise SettingsError(f"{what} does not fit its kwargs {kwargs}: {error}") from None
    return make(*arguments, **with_switches(make, kwargs))


def _blank(source: Input) -> Tensor:
    if isinstance(source, RawInput | IdInput):
        return source(torch.from_numpy(source.part.blank[None].repeat(2, 0)))
    return torch.zeros(2, *source.shape)


@contextmanager
def in_eval_mode(*networks: nn.Module) -> Iterator[None]:
    """Puts networks in eval mode for a block. A layer that its author froze stays frozen afterwards."""
    training = [layer for network in networks for layer in network.modules() if layer.training]
    for layer in training:
        layer.training = False
    try:
        yield
    finally:
        for layer in training:
            layer.training = True


def layers_in_training(network: nn.Module, kind: type[nn.Module]) -> list[nn.Module]:
    """The layers of that kind that are in training mode, and so work otherwise than when they act."""
    return [layer for layer in network.modules() if isinstance(layer, kind) and layer.training]


def turn_dropout_off(network: nn.Module) -> None:
    """Has the network learn without dropout, as it acts."""
    for layer in layers_in_training(network, DROPOUT):
        layer.eval()
    for layer in network.modules():
        if isinstance(layer, nn.MultiheadAttention | nn.RNNBase):  # whose dropout is no layer of its own
            layer.dropout = 0.0


def batch_norms_to_follow(network: nn.Module) -> list[nn.Module]:
    """Has the network's batch norms learn with their running statistics, as they act.

    Returns those that their author has not frozen, whose statistics the caller must keep up to date.
    """
    for layer in layers_in_training(network, BATCH_NORM):
        vars(layer.eval())["is_followed"] = True  # for the next algorithm that is given this network
    return [layer for layer in network.modules() if vars(layer).get("is_followed")]


def _flat(batch: Tensor) -> Tensor:
    return batch if batch.ndim == 2 else batch.reshape(batch.shape[0], -1)


def _floats(batch: Tensor) -> Tensor:
    return _flat(batch if batch.is_floating_point() else batch.float())
