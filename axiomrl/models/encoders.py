"""Networks from prepared observation parts to one vector of features."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise

import torch
from torch import Tensor, nn

from axiomrl.config.imports import import_object
from axiomrl.config.settings import ModelSettings
from axiomrl.errors import SettingsError
from axiomrl.models.dense import MLP, Dense
from axiomrl.models.inputs import Input
from axiomrl.models.layers import initialized, joined

Shape = tuple[int, ...]
DROPOUT, BATCH_NORM = nn.modules.dropout._DropoutNd, nn.modules.batchnorm._BatchNorm


def nature_cnn(shape: Shape) -> nn.Sequential:
    """Mnih et al. 2015. Images under 36 pixels a side are too small for its kernels, and get finer ones."""
    kernels = [(8, 4, 0), (4, 2, 0), (3, 1, 0)] if min(shape[1:]) >= 36 else [(3, 1, 1), (3, 2, 1), (3, 2, 1)]
    layers = nn.Sequential()
    for (before, after), kernel in zip(pairwise((shape[0], 32, 64, 64)), kernels, strict=True):
        layers.extend([initialized(nn.Conv2d(before, after, *kernel)), nn.ReLU(inplace=True)])
    return _with_dense_layer(layers, shape, 512)


class FlattenChannelsLast(nn.Module):
    """In the order of a convolution's memory, which spares a copy and a slow gradient."""

    def forward(self, image: Tensor) -> Tensor:
        return image.permute(0, 2, 3, 1).flatten(1)


def minatar_cnn(shape: Shape) -> nn.Sequential:
    """One convolution, for grids of about 10 by 10 cells (Young and Tian 2019)."""
    layers = nn.Sequential(
        initialized(nn.Conv2d(shape[0], 16, 3)), nn.ReLU(inplace=True), FlattenChannelsLast()
    )
    return _with_dense_layer(layers, shape, 128)


class Residual(nn.Sequential):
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


IMAGE_NETWORKS = {
    "auto": nature_cnn,
    "nature": nature_cnn,
    "resnet": impala_resnet,
    "minatar": minatar_cnn,
    "mlp": None,
}


class PartEncoder(nn.Module):
    """A convolutional network for each image, and one MLP for all other parts together."""

    def __init__(self, inputs: list[Input], settings: ModelSettings) -> None:
        super().__init__()
        self._image_keys, self._flat_keys, self.images = [], [], nn.ModuleList()
        image_network, flat_size = IMAGE_NETWORKS[settings.encoder], 0
        for each in inputs:
            if each.part.kind == "image" and image_network:
                self._image_keys.append(each.part.key)
                self.images.append(image_network(each.shape))
            else:
                self._flat_keys.append(each.part.key)
                flat_size += math.prod(each.shape)
        self.mlp = MLP(flat_size, settings.hidden, settings.activation) if flat_size else None

    def forward(self, parts: dict[str, Tensor]) -> Tensor:
        features = [self.images[index](parts[key]) for index, key in enumerate(self._image_keys)]
        if self.mlp is not None:
            flat = [_flat(parts[key]) for key in self._flat_keys]
            features.append(self.mlp(torch.cat(flat, 1) if len(flat) > 1 else flat[0]))
        return joined(features)


class UserEncoder(nn.Module):
    """The user's network: given one shape and one tensor, or dicts of them where there are several parts."""

    def __init__(self, inputs: list[Input], path: str) -> None:
        super().__init__()
        shapes = {each.part.key: each.shape for each in inputs}
        self._keys = list(shapes)
        self.network = import_object(path)(shapes if len(shapes) > 1 else inputs[0].shape)
        if not isinstance(self.network, nn.Module):
            raise SettingsError(f"the encoder {path} must be a torch.nn.Module")

    def forward(self, parts: dict[str, Tensor]) -> Tensor:
        own = {key: parts[key] for key in self._keys}
        return _flat(self.network(own if len(own) > 1 else own[self._keys[0]]))


def make_encoder(inputs: list[Input], settings: ModelSettings) -> tuple[nn.Module, int]:
    """The encoder, and how many features it gives."""
    encoder: nn.Module
    if settings.encoder in IMAGE_NETWORKS:
        encoder = PartEncoder(inputs, settings)
    elif ":" in settings.encoder:
        encoder = UserEncoder(inputs, settings.encoder)
    else:
        names = ", ".join(IMAGE_NETWORKS)
        raise SettingsError(
            f"unknown encoder {settings.encoder!r}; use {names}, module:Class or file.py:Class"
        )
    with torch.no_grad(), in_eval_mode(encoder):
        features = encoder({each.part.key: torch.zeros(2, *each.shape) for each in inputs})
    return encoder, features.shape[1]


@contextmanager
def in_eval_mode(*networks: nn.Module) -> Iterator[None]:
    """Afterwards each layer has its own mode again, so one that its author froze stays frozen."""
    training = [layer for network in networks for layer in network.modules() if layer.training]
    for layer in training:
        layer.training = False
    try:
        yield
    finally:
        for layer in training:
            layer.training = True


def layers_in_training(network: nn.Module, kind: type[nn.Module]) -> list[nn.Module]:
    """Those of a kind that work in another way while they learn than while they act."""
    return [layer for layer in network.modules() if isinstance(layer, kind) and layer.training]


def turn_dropout_off(network: nn.Module) -> None:
    """As it is while the network acts."""
    for layer in layers_in_training(network, DROPOUT):
        layer.eval()


def _flat(batch: Tensor) -> Tensor:
    return batch if batch.ndim == 2 else batch.reshape(batch.shape[0], -1)
