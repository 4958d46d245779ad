"""A causal transformer as a recurrent core. Its state is a cache of the latest keys and values."""

import math

import torch
from torch import Tensor, nn

from axiomrl.errors import SettingsError
from axiomrl.models.constants import FORBIDDEN_LOGIT, NORM_EPSILON
from axiomrl.models.cores import Core
from axiomrl.models.layers import joined

# An optimiser moves a weight by about the learning rate, but a bias must reach several units to pick a step.
BIAS_SPEED = 30
MOST_QUERIES = 80  # steps that attend in one product, so that the cost grows only linearly with a rollout


class Transformer(Core):
    """Each step attends to itself and to the `window` steps before it, as far as they are of its episode.

    The state holds each layer's keys and values for those steps, oldest first, and then their count. As in
    Transformer-XL (Dai et al. 2019), no gradient reaches the steps before a trajectory's first.
    """

    def __init__(self, features: int, size: int, window: int = 64, layers: int = 2, heads: int = 4) -> None:
        super().__init__()
        for name, count, most in (
            ("window", window, 10_000),
            ("layers", layers, 100),
            ("heads", heads, 100),
        ):
            if type(count) is not int or not 1 <= count <= most:
                raise SettingsError(
                    f"the transformer's {name} must be a whole number from 1 to {most}, not {count!r}"
                )
        width = math.ceil(size / heads)
        self.window = window
        self.embedding = nn.Linear(features + 2, size)
        self.blocks = nn.ModuleList(Block(size, window, heads, width) for _ in range(layers))
        self.norm = nn.LayerNorm(size, NORM_EPSILON)
        self._cache_shape = (layers, window, 2 * width)
        self.state_size = math.prod(self._cache_shape) + 1

    def forward(self, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        earlier = state[:, -1:].clamp(0, self.window)
        outputs, caches = self._attend(features[:, None], state, earlier)
        kept = [cache[:, 1:].flatten(1) for cache in caches]
        return outputs[:, 0], torch.cat([*kept, (earlier + 1).clamp(max=self.window)], 1)

    def unroll(self, features: Tensor, state: Tensor, final: Tensor) -> Tensor:
        times = torch.arange(len(final), dtype=state.dtype, device=state.device)
        first = -state[:, -1:].detach().clamp(min=0)
        starts = torch.cat([first, torch.where(final[:-1].t(), times[1:], first)], 1).cummax(1).values
        earlier = (times - starts).clamp(max=self.window)
        return self._attend(features.transpose(0, 1), state, earlier)[0].transpose(0, 1)

    def _attend(self, features: Tensor, state: Tensor, earlier: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The outputs [B, T, size], and each layer's cache with these T steps added to it.

        `earlier` [B, T] counts the steps before each one that it may attend to. The network is told that
        count, and whether it is 0, so that it can find an episode's beginning.
        """
        earlier = earlier.detach()
        place = torch.stack([earlier / self.window, (earlier < 1).to(earlier.dtype)], -1)
        stream = self.embedding(torch.cat([features, place], -1))
        caches = []
        for block, cache in zip(
            self.blocks, state[:, :-1].unflatten(1, self._cache_shape).unbind(1), strict=True
        ):
            stream, cache = block(stream, cache, earlier)
            caches.append(cache)
        return self.norm(stream), caches


class Block(nn.Module):
    """Attention and then an MLP, each after a layer norm and added to the stream.

    The heads share their keys and values (multi-query attention, Shazeer 2019), which keeps the cache small.
    Each head learns a bias for each age of a key, as in T5 (Raffel et al. 2020).
    """

    def __init__(self, size: int, window: int, heads: int, width: int) -> None:
        super().__init__()
        self.window, self.heads, self.width = window, heads, width
        self.norm = nn.LayerNorm(size, NORM_EPSILON)
        self.query = nn.Linear(size, heads * width)
        self.key_value = nn.Linear(size, 2 * width)
        self.output = nn.Linear(heads * width, size)
        self.mlp = nn.Sequential(
            nn.LayerNorm(size, NORM_EPSILON), nn.Linear(size, 2 * size), nn.ReLU(), nn.Linear(2 * size, size)
        )
        # As in ALiBi (Press et al. 2022), the heads start out looking from a step back to the whole window.
        slopes = torch.logspace(0, -1, heads, base=4 * window)
        self.age_bias = nn.Parameter(-slopes[:, None] * torch.arange(window + 1) / BIAS_SPEED)

    def forward(self, stream: Tensor, cache: Tensor, earlier: Tensor) -> tuple[Tensor, Tensor]:
        """Takes the stream [B, T, size] and the cache [B, window, 2 x width]. The cache gains T steps."""
        normed = self.norm(stream)
        queries = self.query(normed).unflatten(2, (self.heads, self.width))
        cache = torch.cat([cache, self.key_value(normed).to(cache.dtype)], 1)
        steps = stream.shape[1]
        length = math.ceil(steps / math.ceil(steps / MOST_QUERIES))
        read = [
            self._read(
                queries[:, first : first + length],
                cache[:, first : first + length + self.window],
                earlier[:, first : first + length],
            )
            for first in range(0, steps, length)
        ]
        stream = stream + self.output(joined(read, 1))
        return stream + self.mlp(stream), cache

    def _read(self, queries: Tensor, cache: Tensor, earlier: Tensor) -> Tensor:
        """What queries [B, T, heads, width] read from the cache of their steps and of the window before."""
        steps = queries.shape[1]
        places = torch.arange(self.window + steps, device=cache.device)
        ages = (places[self.window :, None] - places)[:, None]  # [T, 1, window + T]
        index = ages.clamp(0, self.window).expand(-1, self.heads, -1)
        bias = (BIAS_SPEED * self.age_bias).expand(steps, -1, -1).gather(2, index)
        is_hidden = (ages < 0) | (ages > earlier[..., None, None])
        offsets = (bias + is_hidden * FORBIDDEN_LOGIT).flatten(1, 2)
        keys, values = cache.chunk(2, 2)
        scores = torch.baddbmm(offsets, queries.flatten(1, 2), keys.mT, alpha=self.width**-0.5)
        return (scores.softmax(-1) @ values).unflatten(1, (steps, self.heads)).flatten(2)
