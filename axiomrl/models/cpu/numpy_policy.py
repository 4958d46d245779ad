"""The acting half of `Policy` in NumPy, for networks without convolutions on a CPU.

On a small batch, torch spends most of its time around its operations. This also spares workers from loading
torch. It is built from a `Description`, which description.py reads off the torch policy.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from axiomrl.config.settings import ModelSettings
from axiomrl.envs.spaces.layout import Arrays, Layout
from axiomrl.models.cpu.numpy_layers import Array, Sampled, joined

Acted = tuple[Array, Array, Array | None]  # as a Decision: actions, log-probabilities and the next state


def has_numpy_policy(layout: Layout, settings: ModelSettings) -> bool:
    has_known_core = settings.rnn in ("none", "gru", "lstm")
    return has_known_core and settings.has_plain_encoders() and not layout.has_images


class Weight(NamedTuple):
    """Stands in a description for the weight that has this name in the policy's state dict."""

    name: str


class Description(NamedTuple):
    """A call that makes a part of the NumPy policy. It can be pickled, and unpickled without torch."""

    make: Callable[..., Any]
    arguments: list[Any]  # weights, descriptions and plain values, alone or in lists


def build(described: Any, weights: Arrays) -> Any:
    """Makes what is described. It keeps views of `weights`, so it follows what is written to them."""
    match described:
        case Weight(name):
            return weights[name]
        case Description(make, arguments):
            return make(*build(arguments, weights))
        case list():
            return [build(item, weights) for item in described]
    return described


def build_for(descriptions: list[tuple[Layout, Description]], layout: Layout, weights: Arrays) -> Any:
    return build(next(described for own, described in descriptions if own == layout), weights)


class NumpyTrunk(NamedTuple):
    """An encoder, and any recurrent core with its `span` of the policy's state."""

    inputs: list[Callable[[Arrays], Array]]
    layers: list[Callable[[Array], Array]]
    core: Callable[[Array, Array], Array] | None
    span: slice

    def step(self, rows: Arrays, state: Any) -> Array:
        """Returns the features [size, N], and moves the state [size, N] on in place."""
        values = joined([read(rows) for read in self.inputs])
        for layer in self.layers:
            values = layer(values)
        return self.core(values, state[self.span]) if self.core else values


class NumpyPolicy(NamedTuple):
    """It has a `critic` only if that has a state to keep. The `heads` are in the order of an action row."""

    actor: NumpyTrunk
    critic: NumpyTrunk | None
    heads: list[Callable[[Array, Arrays, np.random.Generator], Sampled]]

    def act(self, rows: Arrays, rng: np.random.Generator) -> Acted:
        """As `Policy.act`, always sampling."""
        state = rows["state"].T.copy() if self.actor.core else None
        features = self.actor.step(rows, state)
        if self.critic:
            self.critic.step(rows, state)
        actions, log_probs = zip(*[head(features, rows, rng) for head in self.heads], strict=True)
        if state is not None:
            state = state.T
        return joined(actions).T, sum(log_probs[1:], log_probs[0]), state
