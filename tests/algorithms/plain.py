"""Plain torch networks that start from an algorithm's weights, and random minibatches to give to both."""

import torch
from gymnasium import spaces
from torch import nn
from torch.nn.utils import vector_to_parameters
from torch.testing import assert_close

from axiomrl.algorithms.parts.from_replay import Minibatch
from tests.batches import flat_parameters

BOX, LR, TAU, ROWS = spaces.Box(-1, 1, (2,)), 0.003, 0.1, 32
# The papers have no normalisers, and clip no gradient.
PLAIN = {
    "hidden": 16,
    "activation": "tanh",
    "normalize_obs": False,
    "normalize_returns": False,
    "std_speed": 1,
    "lr": LR,
    "max_grad_norm": 1e6,
    "target_rate": TAU,
}


def mlp(inputs, outputs, weights):
    network = nn.Sequential(nn.Linear(inputs, 16), nn.Tanh(), nn.Linear(16, outputs))
    assert len(weights) == len(flat_parameters(network))
    vector_to_parameters(weights.clone(), network.parameters())
    return network


def weights_in(*modules):
    return flat_parameters(nn.ModuleList(modules))


def twin_weights(twins):
    """The weights [2, N] of twin critics, each in the order of an nn.Sequential's."""
    layers = zip(twins.weights, twins.biases, strict=True)
    return torch.cat([each.detach().mT.flatten(1) for layer in layers for each in layer], 1)


def twin_mlps(twins):
    return nn.ModuleList(mlp(4 + 2, 1, weights) for weights in twin_weights(twins))


def action_values(critics, observation, action):
    return [critic(torch.cat([observation, action], 1)).squeeze(1) for critic in critics]


@torch.no_grad()
def scramble(*modules):
    """New networks are near 0 and equal to their targets, which hides many mistakes."""
    for each in nn.ModuleList(modules).parameters():
        each.normal_(std=0.4)


def adam(*modules):
    return torch.optim.Adam(nn.ModuleList(modules).parameters(), LR, eps=1e-5)


def descend(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


@torch.no_grad()
def polyak(target, network):
    for old, new in zip(target.parameters(), network.parameters(), strict=True):
        old.copy_(TAU * new + (1 - TAU) * old)


def assert_same(ours, theirs):
    """To a small share of one step of Adam, which moves a weight by about LR."""
    assert_close(ours.flatten(), theirs.flatten(), atol=LR / 200, rtol=0)


def random_minibatch(actions):
    """A fifth of its rows terminate, and its importance weights differ."""
    is_box = isinstance(actions, spaces.Box)
    return Minibatch(
        {"observation": torch.randn(ROWS, 4)},
        2 * torch.rand(ROWS, 2) - 1 if is_box else torch.randint(actions.n, (ROWS, 1)).float(),
        torch.randn(ROWS),
        0.9 * (torch.rand(ROWS) < 0.8),
        {"observation": torch.randn(ROWS, 4)},
        torch.rand(ROWS),
    )
