"""The layers of `NumpyPolicy`, which do what their torch namesakes do. No torch.

Each keeps views of the weights that it is given. Arrays have the rows last: [size, N].
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from axiomrl import linux
from axiomrl.envs.spaces.layout import Arrays
from axiomrl.envs.spaces.observations import MASK_KEY
from axiomrl.models import constants

Array = np.ndarray
Sampled = tuple[Array, Array]  # actions [size, N], and their log-probabilities [N]
InPlace = Callable[[Any], object]
LARGEST_EXPONENT = 80  # that float32 can take
# Without AVX-512, NumPy's tanh gathers from a table, which AMD's CPUs are slow at.
TANH_IS_SLOW = "AMD" in linux.processor_name() and not linux.has_avx512()
FEWEST_FOR_EXP = 8192  # values, which pay for its further calls


def tanh(values: Array) -> Array:
    """Works in place, as all activations here do."""
    if not TANH_IS_SLOW or values.size < FEWEST_FOR_EXP:
        return np.tanh(values, values)
    with np.errstate(over="ignore"):  # infinity gives 1
        np.exp(np.add(values, values, values), values)
    values += 1
    return np.subtract(1, np.divide(2, values, values), values)


def relu(values: Array) -> Array:
    return np.maximum(values, 0, out=values)


def elu(values: Array) -> Array:
    return np.maximum(values, np.exp(np.minimum(values, 0)) - 1, out=values)


def sigmoid(values: Array) -> Array:
    denominator = np.exp(np.minimum(-values, LARGEST_EXPONENT))
    denominator += 1
    return np.divide(1, denominator, values)


ACTIVATIONS = {"tanh": tanh, "relu": relu, "elu": elu}


def joined(arrays: Any) -> Array:
    """As `np.concatenate`, but one array is not copied."""
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


class Linear:
    def __init__(self, weight: Array, bias: Array) -> None:
        self._weight = weight
        self._bias = bias[:, None]

    def __call__(self, inputs: Array) -> Array:
        outputs = self._weight.dot(inputs)
        outputs += self._bias
        return outputs


def layer_norm(weight: Array, bias: Array, values: Array) -> Array:
    values -= np.add.reduce(values) / len(values)
    values /= np.sqrt(np.add.reduce(values * values) / len(values) + constants.NORM_EPSILON)
    return values * weight[:, None] + bias[:, None]


def raw_input(field: str, rows: Arrays) -> Array:
    raw = rows[field]
    return raw.reshape(len(raw), -1).astype(np.float32, copy=False).T


def one_hot_input(field: str, size: int, offsets: Array, rows: Arrays) -> Array:
    raw = rows[field]
    codes = np.zeros((size, len(raw)), np.float32)
    codes[(raw.reshape(len(raw), -1) + offsets).T, np.arange(len(raw))] = 1
    return codes


class NormalizedInput:
    """`fields` are the part's own, and then those of its remainders."""

    def __init__(self, fields: list[str], mean: Array, std: Array, mean_remainders: Array) -> None:
        self._field, *remainders = fields
        self._mean, self._std = mean.reshape(-1), std.reshape(-1)
        self._remainders = list(zip(remainders, mean_remainders.reshape(-1, mean.size), strict=False))

    def __call__(self, rows: Arrays) -> Array:
        raw = rows[self._field]
        with np.errstate(over="ignore"):  # an absurd value is clipped, however large
            values = raw.reshape(len(raw), -1) - self._mean
            for field, of_mean in self._remainders:
                values += rows[field].reshape(values.shape)
                values -= of_mean
            values /= self._std
        np.minimum(values, constants.NORMALIZED_LIMIT, out=values)
        return np.maximum(values, -constants.NORMALIZED_LIMIT, out=values).T


def gru_step(gates: Any, recalled: Any, state: Any, sigmoid: InPlace, tanh: InPlace) -> Any:
    """The next state of a GRU (Cho et al. 2014), as torch's GRUCell makes it, for arrays or tensors.

    `gates` and `recalled` are the projections of the input and of the state: [3, *state.shape], for the reset
    gate, the update gate and the candidate. `gates` is overwritten with the values of those three.
    """
    switches, candidate = gates[:2], gates[2]
    switches += recalled[:2]
    sigmoid(switches)
    candidate += switches[0] * recalled[2]
    tanh(candidate)
    output = state - candidate
    output *= switches[1]
    output += candidate
    return output


class Core:
    """Calling one with features and a state moves that state on in place, and returns the output."""

    def __init__(
        self, input_weight: Array, input_bias: Array, state_weight: Array, state_bias: Array
    ) -> None:
        self._from_input = Linear(input_weight, input_bias)
        self._from_state = Linear(state_weight, state_bias)


class GRU(Core):
    def __call__(self, features: Array, state: Array) -> Array:
        gates = self._from_input(features).reshape(3, *state.shape)
        state[:] = gru_step(gates, self._from_state(state).reshape(gates.shape), state, sigmoid, tanh)
        return state


class LSTM(Core):
    def __call__(self, features: Array, state: Array) -> Array:
        size = len(state) // 2
        output, memory = state[:size], state[size:]
        gates = self._from_input(features) + self._from_state(output)
        write, keep, fresh, show = gates.reshape(4, size, -1)
        memory[:] = sigmoid(keep) * memory + sigmoid(write) * tanh(fresh)
        output[:] = sigmoid(show) * tanh(memory.copy())
        return output


class Categorical:
    def __init__(self, logits: Linear, sizes: tuple[int, ...]) -> None:
        self._logits = logits
        ends = np.cumsum(sizes).tolist()
        self._runs = [(slice(end - size, end), 1) for end, size in zip(ends, sizes, strict=True)]
        if len(set(sizes)) == 1:  # choices of one size are sampled together
            self._runs = [(slice(None), len(sizes))]

    def __call__(self, features: Array, rows: Arrays, rng: np.random.Generator) -> Sampled:
        logits = _masked(self._logits(features), rows)
        runs = [logits[span].reshape(count, -1, logits.shape[1]) for span, count in self._runs]
        chosen, log_probs = zip(*[_sample_options(run, rng) for run in runs], strict=True)
        return joined(chosen), np.add.reduce(joined(log_probs))


def _sample_options(logits: Array, rng: np.random.Generator) -> Sampled:
    """The options that are drawn from logits [choices, options, N], and their log-probabilities."""
    choices, _, count = logits.shape
    logits -= np.maximum.reduce(logits, 1, keepdims=True)
    cumulative = np.exp(logits).cumsum(1)
    totals = cumulative[:, -1]
    # Above 0 and at most the total, so that it never falls on an option with no weight.
    threshold = (1 - rng.random(totals.shape, np.float32)) * totals
    chosen = np.add.reduce(cumulative < threshold[:, None], 1)
    return chosen, logits[np.arange(choices)[:, None], chosen, np.arange(count)] - np.log(totals)


def _masked(scores: Array, rows: Arrays) -> Array:
    if MASK_KEY in rows:
        scores[~rows[MASK_KEY].T] = constants.FORBIDDEN_LOGIT
    return scores


@dataclass
class Gaussian:
    mean: Linear
    scaled_log_std: Array
    speed: float

    def __call__(self, features: Array, rows: Arrays, rng: np.random.Generator) -> Sampled:
        mean = self.mean(features)
        log_std = self.speed * self.scaled_log_std[:, None]
        deviations = rng.standard_normal(mean.shape, np.float32)
        log_prob = np.add.reduce(-0.5 * deviations * deviations - (log_std + constants.HALF_LOG_TWO_PI))
        return mean + deviations * np.exp(log_std), log_prob


@dataclass
class DuelingHead:
    dueling: Linear
    exploration: Array

    def __call__(self, features: Array, rows: Arrays, rng: np.random.Generator) -> Sampled:
        advantages = self.dueling(features)[:-1]
        draws = rng.random((len(advantages) + 1, features.shape[1]), np.float32)
        scores = _masked(np.where(draws[0] < self.exploration, draws[1:], advantages), rows)
        return scores.argmax(0)[None], np.zeros(features.shape[1], np.float32)


@dataclass
class BoundedHead:
    """A DeterministicHead with noise of the size `std`, or a SquashedHead if it has none."""

    layer: Linear
    exploration: Array
    std: float | None = None

    def __call__(self, features: Array, rows: Arrays, rng: np.random.Generator) -> Sampled:
        outputs = self.layer(features)
        if self.std is None:
            mean, log_std = np.split(outputs, 2)
            action = np.tanh(rng.normal(mean, np.exp(log_std.clip(*constants.LOG_STD_RANGE))))
        else:
            action = rng.normal(np.tanh(outputs), self.std).clip(-1, 1)
        explores = rng.random(features.shape[1]) < self.exploration
        action = np.where(explores, rng.uniform(-1, 1, action.shape), action)
        return action, np.zeros(len(explores), np.float32)
