"""A network of our own: attention over the coins that are present."""

import torch
from torch import Tensor, nn


class Attention(nn.Module):
    """Works with any number of slots. Its `heads` each look for a coin of their own."""

    def __init__(self, shapes: dict[str, tuple[int, ...]], size: int = 32, heads: int = 2) -> None:
        super().__init__()
        self.coin = nn.Sequential(
            nn.Linear(shapes["coins"][-1], size), nn.ReLU(), nn.Linear(size, size), nn.ReLU()
        )
        self.scores = nn.Linear(size, heads)
        self.mix = nn.Sequential(nn.Linear(heads * size, size), nn.Tanh())

    def forward(self, parts: dict[str, Tensor]) -> Tensor:
        coins = self.coin(parts["coins"])
        weights = self.scores(coins).masked_fill(parts["present"][..., None] == 0, -1e4).softmax(1)
        return self.mix(torch.einsum("nsh,nsf->nhf", weights, coins).flatten(1))
