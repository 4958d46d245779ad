"""The acting half of `Policy` in NumPy, for networks without convolutions on a CPU.

On a small batch, torch spends most of its time around its operations. This also spares workers from loading
torch. It reads the policy's weights by their names. Inside, arrays have the rows last: [size, N].
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from axiomrl.config.settings import ModelSettings
from axiomrl.envs.layout import Arrays, Layout
from axiomrl.envs.observations import MASK_KEY, ObservationPart
from axiomrl.models.constants import FORBIDDEN_LOGIT, HALF_LOG_TWO_PI, NORMALIZED_LIMIT
from axiomrl.models.critic_keys import critic_only_parts

Array = np.ndarray
Acted = tuple[Array, Array, Array | None]  # as a Decision: actions, log-probabilities and the next state
LARGEST_EXPONENT = 80  # that float32 can take
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "tanh": lambda values: np.tanh(values, values),
    "relu": lambda values: np.maximum(values, 0, out=values),
    "elu": lambda values: np.maximum(values, np.exp(np.minimum(values, 0)) - 1, out=values),
}


def has_twin(layout: Layout, settings: ModelSettings) -> bool:
    return ":" not in settings.encoder and not layout.has_images


class Twin:
    """Keeps views of `weights`, so it follows what is written to them."""

    def __init__(self, settings: ModelSettings, layout: Layout, weights: Arrays) -> None:
        inputs = [_Input(part, weights, f"inputs.{index}") for index, part in enumerate(layout.observations)]
        hidden = critic_only_parts(layout, settings)
        self._actor = _Trunk([each for each in inputs if each.part not in hidden], settings, weights, "actor")
        remembers = settings.critic != "shared" and settings.rnn != "none"
        self._critic = _Trunk(inputs, settings, weights, "critic") if remembers else None
        self._heads: list[_Choices | _Gaussian] = []
        if layout.actions.choice_sizes:
            self._heads.append(_Choices(layout.actions.choice_sizes, weights))
        if layout.actions.continuous_size:
            self._heads.append(_Gaussian(settings.std_speed, weights))

    def act(self, rows: Arrays, noise: np.random.Generator) -> Acted:
        features = self._actor.encode(rows)
        state = None
        if "state" in rows:
            state = rows["state"].T.copy()
            half = len(state) // 2 if self._critic else len(state)
            features = self._actor.remember(features, state[:half])
            if self._critic:
                self._critic.remember(self._critic.encode(rows), state[half:])
        actions, log_probs = zip(*[head.sample(features, rows, noise) for head in self._heads], strict=True)
        if state is not None:
            state = state.T
            state[rows["final"]] = 0
        return _stacked(actions).T, sum(log_probs[1:], log_probs[0]), state


class _Dense:
    def __init__(self, weights: Arrays, layer: str, suffix: str = "") -> None:
        self._weight, self._bias = (
            weights[f"{layer}.weight{suffix}"],
            weights[f"{layer}.bias{suffix}"][:, None],
        )

    def __call__(self, inputs: Array) -> Array:
        outputs = self._weight.dot(inputs)
        outputs += self._bias
        return outputs


class _Input:
    def __init__(self, part: ObservationPart, weights: Arrays, name: str) -> None:
        self.part = part
        moments = (f"{name}.normalizer.{moment}" for moment in ("mean", "std"))
        self._moments = [weights[moment].reshape(-1) for moment in moments if moment in weights]
        self._offsets = np.cumsum(part.sizes) - part.sizes - part.starts

    def __call__(self, rows: Arrays) -> Array:
        raw = rows[self.part.field]
        raw = raw.reshape(len(raw), -1)
        if self.part.sizes:
            codes = np.zeros((sum(self.part.sizes), len(raw)), np.float32)
            codes[(raw + self._offsets).T, np.arange(len(raw))] = 1
            return codes
        if not self._moments:
            return raw.astype(np.float32, copy=False).T
        values = raw - self._moments[0]
        values /= self._moments[1]
        return np.maximum(np.minimum(values, NORMALIZED_LIMIT, out=values), -NORMALIZED_LIMIT, out=values).T


class _Trunk:
    def __init__(self, inputs: list[_Input], settings: ModelSettings, weights: Arrays, name: str) -> None:
        self._inputs, self._activation, self._rnn = inputs, ACTIVATIONS[settings.activation], settings.rnn
        self._layers = [_Dense(weights, f"{name}.encoder.mlp.{2 * at}") for at in range(len(settings.hidden))]
        if settings.rnn != "none":
            self._from_input = _Dense(weights, f"{name}.core.cell", "_ih")
            self._from_state = _Dense(weights, f"{name}.core.cell", "_hh")

    def encode(self, rows: Arrays) -> Array:
        values = _stacked([each(rows) for each in self._inputs])
        for layer in self._layers:
            values = self._activation(layer(values))
        return values

    def remember(self, features: Array, state: Array) -> Array:
        """One step of torch's GRUCell or LSTMCell, which changes `state` in place. Returns the output."""
        gates = self._from_input(features)
        size = len(state) if self._rnn == "gru" else len(state) // 2
        output, recalled = state[:size], self._from_state(state[:size])
        if self._rnn == "gru":
            reset, keep = _sigmoid(gates[: 2 * size] + recalled[: 2 * size]).reshape(2, size, -1)
            fresh = np.tanh(gates[2 * size :] + reset * recalled[2 * size :])
            output[:] = fresh + keep * (output - fresh)
        else:
            write, keep, fresh, show = (gates + recalled).reshape(4, size, -1)
            state[size:] = _sigmoid(keep) * state[size:] + _sigmoid(write) * np.tanh(fresh)
            output[:] = _sigmoid(show) * np.tanh(state[size:])
        return output


class _Choices:
    def __init__(self, sizes: tuple[int, ...], weights: Arrays) -> None:
        self._logits = _Dense(weights, "head.choices.logits")
        ends = np.cumsum(sizes).tolist()
        # Choices of one size are sampled together.
        self._runs = (
            [(slice(None), len(sizes))]
            if len(set(sizes)) == 1
            else [(slice(end - size, end), 1) for end, size in zip(ends, sizes, strict=True)]
        )

    def sample(self, features: Array, rows: Arrays, noise: np.random.Generator) -> tuple[Array, Array]:
        logits = self._logits(features)
        if MASK_KEY in rows:
            logits[~rows[MASK_KEY].T] = FORBIDDEN_LOGIT
        runs = [logits[span].reshape(count, -1, logits.shape[1]) for span, count in self._runs]
        chosen, log_probs = zip(*[_categorical(run, noise) for run in runs], strict=True)
        return _stacked(chosen), np.add.reduce(_stacked(log_probs))


def _categorical(logits: Array, noise: np.random.Generator) -> tuple[Array, Array]:
    """The options that are drawn from logits [choices, options, N], and their log-probabilities."""
    choices, _, count = logits.shape
    logits -= np.maximum.reduce(logits, 1, keepdims=True)
    cumulative = np.exp(logits).cumsum(1)
    totals = cumulative[:, -1]
    # Above 0 and at most the total, so that it never falls on an option with no weight.
    threshold = (1 - noise.random(totals.shape, np.float32)) * totals
    chosen = np.add.reduce(cumulative < threshold[:, None], 1)
    return chosen, logits[np.arange(choices)[:, None], chosen, np.arange(count)] - np.log(totals)


class _Gaussian:
    def __init__(self, speed: float, weights: Arrays) -> None:
        self._mean, self._speed = _Dense(weights, "head.gaussian.mean"), speed
        self._scaled_log_std = weights["head.gaussian.scaled_log_std"][:, None]

    def sample(self, features: Array, rows: Arrays, noise: np.random.Generator) -> tuple[Array, Array]:
        mean, log_std = self._mean(features), self._speed * self._scaled_log_std
        deviations = noise.standard_normal(mean.shape, np.float32)
        log_prob = np.add.reduce(-0.5 * deviations * deviations - (log_std + HALF_LOG_TWO_PI))
        return mean + deviations * np.exp(log_std), log_prob


def _sigmoid(values: Array) -> Array:
    denominator = np.exp(np.minimum(-values, LARGEST_EXPONENT))
    denominator += 1
    return np.divide(1, denominator, denominator)


def _stacked(arrays: Any) -> Array:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
