"""The acting half of `Policy` in NumPy, for networks without convolutions on a CPU.

On a small batch, torch spends most of its time around its operations. This also spares workers from loading
torch. It reads the policy's weights by their names. Inside, arrays have the rows last: [size, N].
"""

from collections.abc import Callable

import numpy as np

from axiomrl import linux
from axiomrl.config.settings import ModelSettings
from axiomrl.envs.spaces.layout import Arrays, Layout
from axiomrl.envs.spaces.observations import ObservationPart
from axiomrl.models.constants import NORMALIZED_LIMIT
from axiomrl.models.cpu.gru_step import gru_step
from axiomrl.models.cpu.numpy_heads import Array, Dense, heads_of, stacked
from axiomrl.models.keys import critic_only_parts, parts_named

Acted = tuple[Array, Array, Array | None]  # as a Decision: actions, log-probabilities and the next state
LARGEST_EXPONENT = 80  # that float32 can take
# Without AVX-512, NumPy's tanh gathers from a table, which AMD's CPUs are slow at.
TANH_IS_SLOW = "AMD" in linux.processor_name() and not linux.has_avx512()
FEWEST_FOR_EXP = 8192  # values, which pay for its further calls


def _tanh(values: Array) -> Array:
    """In place."""
    if not TANH_IS_SLOW or values.size < FEWEST_FOR_EXP:
        return np.tanh(values, values)
    with np.errstate(over="ignore"):  # infinity gives 1
        np.exp(np.add(values, values, values), values)
    values += 1
    return np.subtract(1, np.divide(2, values, values), values)


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "tanh": _tanh,
    "relu": lambda values: np.maximum(values, 0, out=values),
    "elu": lambda values: np.maximum(values, np.exp(np.minimum(values, 0)) - 1, out=values),
}


def has_numpy_policy(layout: Layout, settings: ModelSettings) -> bool:
    """Whether `NumpyPolicy` can act for such a network."""
    return settings.has_plain_encoders() and not layout.has_images


class NumpyPolicy:
    """Keeps views of `weights`, so it follows what is written to them."""

    def __init__(self, settings: ModelSettings, layout: Layout, weights: Arrays) -> None:
        raw = parts_named(layout, settings.raw_keys, "raw_keys")
        inputs = [
            _Input(part, weights, f"inputs.{index}", part in raw)
            for index, part in enumerate(layout.observations)
        ]
        hidden = critic_only_parts(layout, settings)
        self._actor = _Trunk([each for each in inputs if each.part not in hidden], settings, weights, "actor")
        remembers = "critic.core.cell.bias_ih" in weights
        self._critic = _Trunk(inputs, settings.of_critic(), weights, "critic") if remembers else None
        self._heads = heads_of(layout, settings, weights)

    def act(self, rows: Arrays, rng: np.random.Generator) -> Acted:
        """As `Policy.act`, always sampling."""
        features = self._actor.encode(rows)
        state = None
        if "state" in rows:
            state = rows["state"].T.copy()
            half = len(state) // 2 if self._critic else len(state)
            features = self._actor.remember(features, state[:half])
            if self._critic:
                self._critic.remember(self._critic.encode(rows), state[half:])
        actions, log_probs = zip(*[head.sample(features, rows, rng) for head in self._heads], strict=True)
        if state is not None:
            state = state.T
            state[rows["final"]] = 0
        return stacked(actions).T, sum(log_probs[1:], log_probs[0]), state


class _Input:
    def __init__(self, part: ObservationPart, weights: Arrays, name: str, is_raw: bool) -> None:
        self.part, self._is_coded = part, bool(part.sizes) and not is_raw
        moments = (f"{name}.normalizer.{moment}" for moment in ("mean", "std"))
        self._moments = [weights[moment].reshape(-1) for moment in moments if moment in weights]
        of_mean = weights.get(f"{name}.normalizer.mean_remainders", ())
        self._remainders = [
            (stored.field, mean.reshape(-1))
            for stored, mean in zip(part.with_remainders[1:], of_mean, strict=False)
        ]
        self._offsets = np.cumsum(part.sizes) - part.sizes - part.starts

    def __call__(self, rows: Arrays) -> Array:
        raw = rows[self.part.field]
        raw = raw.reshape(len(raw), -1)
        if self._is_coded:
            codes = np.zeros((sum(self.part.sizes), len(raw)), np.float32)
            codes[(raw + self._offsets).T, np.arange(len(raw))] = 1
            return codes
        if not self._moments:
            return raw.astype(np.float32, copy=False).T
        with np.errstate(over="ignore"):  # an absurd value is clipped, however large
            values = raw - self._moments[0]
            for field, of_mean in self._remainders:
                values += rows[field].reshape(raw.shape)
                values -= of_mean
            values /= self._moments[1]
        return np.maximum(np.minimum(values, NORMALIZED_LIMIT, out=values), -NORMALIZED_LIMIT, out=values).T


class _Trunk:
    def __init__(self, inputs: list[_Input], settings: ModelSettings, weights: Arrays, name: str) -> None:
        self._inputs, self._activation, self._rnn = inputs, ACTIVATIONS[settings.activation], settings.rnn
        self._layers = [Dense(weights, f"{name}.encoder.mlp.{2 * at}") for at in range(len(settings.hidden))]
        if settings.rnn != "none":
            self._from_input = Dense(weights, f"{name}.core.cell", "_ih")
            self._from_state = Dense(weights, f"{name}.core.cell", "_hh")

    def encode(self, rows: Arrays) -> Array:
        values = stacked([each(rows) for each in self._inputs])
        for layer in self._layers:
            values = self._activation(layer(values))
        return values

    def remember(self, features: Array, state: Array) -> Array:
        """One step of torch's GRUCell or LSTMCell, which changes `state` in place. Returns the output."""
        gates = self._from_input(features)
        size = len(state) if self._rnn == "gru" else len(state) // 2
        output, recalled = state[:size], self._from_state(state[:size])
        if self._rnn == "gru":
            projections = gates.reshape(3, size, -1), recalled.reshape(3, size, -1)
            output[:] = gru_step(*projections, output, _sigmoid, _tanh)
        else:
            write, keep, fresh, show = (gates + recalled).reshape(4, size, -1)
            state[size:] = _sigmoid(keep) * state[size:] + _sigmoid(write) * _tanh(fresh)
            output[:] = _sigmoid(show) * _tanh(state[size:].copy())
        return output


def _sigmoid(values: Array) -> Array:
    """In place."""
    denominator = np.exp(np.minimum(-values, LARGEST_EXPONENT))
    denominator += 1
    return np.divide(1, denominator, values)
