"""Learned vectors for integer ids."""

import re
from collections.abc import Iterable

from torch import Tensor, nn

from axiomrl.device.staging import Tensors
from axiomrl.models.inputs import IdInput, Input


class Embeddings(nn.ModuleDict):
    """A table for each part of `--embed-keys`. The tables belong to an encoder, which trains them."""

    def __init__(self, inputs: Iterable[Input]) -> None:
        super().__init__()
        # A table is named after its key, so that --init-parts finds it among other parts.
        self._sources = {
            "of_" + re.sub(r"\W", "__", source.part.key): source
            for source in inputs
            if isinstance(source, IdInput)
        }
        for name, source in self._sources.items():
            self[name] = nn.Embedding(source.count, source.size)

    def forward(self, parts: Tensors) -> Tensors:
        """Replaces the ids among those parts by their vectors, in the `shape` of their input."""
        return parts | {
            source.part.key: _arranged(self[name](parts[source.part.key]), source)
            for name, source in self._sources.items()
        }


def _arranged(vectors: Tensor, source: IdInput) -> Tensor:
    """A grid's [N, height, width, layers, size] become channels, which stay last in memory."""
    return vectors.flatten(3).permute(0, 3, 1, 2) if source.part.is_grid else vectors
