"""Heads that sample as those of the torch policies do. Arrays have the rows last: [size, N]."""

from typing import Any, Protocol

import numpy as np

from axiomrl.config.settings import ModelSettings
from axiomrl.envs.spaces.layout import Arrays, Layout
from axiomrl.envs.spaces.observations import MASK_KEY
from axiomrl.models.constants import FORBIDDEN_LOGIT, HALF_LOG_TWO_PI, LOG_STD_RANGE, NORM_EPSILON

Array = np.ndarray


class Head(Protocol):
    """Samples one kind of action from features [size, N]."""

    def sample(self, features: Array, rows: Arrays, rng: np.random.Generator) -> tuple[Array, Array]:
        """Actions, and their log-probabilities [N]."""


def heads_of(layout: Layout, settings: ModelSettings, weights: Arrays) -> list[Head]:
    """Those that such weights belong to, in the order of an action row."""
    if "head.dueling.weight" in weights:
        return [_Dueling(weights)]
    if "head.exploration" in weights:
        return [_Bounded(settings.initial_std, weights)]
    heads: list[Head] = (
        [_Categorical(layout.actions.choice_sizes, weights)] if layout.actions.choice_sizes else []
    )
    return heads + ([_Gaussian(settings.std_speed, weights)] if layout.actions.continuous_size else [])


class Dense:
    """The linear layer of that name, with its layer norm if it has one."""

    def __init__(self, weights: Arrays, layer: str, suffix: str = "") -> None:
        self._weight = weights[f"{layer}.weight{suffix}"]
        self._bias = weights[f"{layer}.bias{suffix}"][:, None]
        self._norm = [
            weights[name][:, None]
            for name in (f"{layer}.norm.weight", f"{layer}.norm.bias")
            if name in weights
        ]

    def __call__(self, inputs: Array) -> Array:
        outputs = self._weight.dot(inputs)
        outputs += self._bias
        if self._norm:
            outputs -= np.add.reduce(outputs) / len(outputs)
            outputs /= np.sqrt(np.add.reduce(outputs * outputs) / len(outputs) + NORM_EPSILON)
            return outputs * self._norm[0] + self._norm[1]
        return outputs


class _Categorical:
    def __init__(self, sizes: tuple[int, ...], weights: Arrays) -> None:
        self._logits = Dense(weights, "head.choices.logits")
        ends = np.cumsum(sizes).tolist()
        # Categorical of one size are sampled together.
        self._runs = (
            [(slice(None), len(sizes))]
            if len(set(sizes)) == 1
            else [(slice(end - size, end), 1) for end, size in zip(ends, sizes, strict=True)]
        )

    def sample(self, features: Array, rows: Arrays, rng: np.random.Generator) -> tuple[Array, Array]:
        logits = self._logits(features)
        if MASK_KEY in rows:
            logits[~rows[MASK_KEY].T] = FORBIDDEN_LOGIT
        runs = [logits[span].reshape(count, -1, logits.shape[1]) for span, count in self._runs]
        chosen, log_probs = zip(*[_categorical(run, rng) for run in runs], strict=True)
        return stacked(chosen), np.add.reduce(stacked(log_probs))


def _categorical(logits: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """The options that are drawn from logits [choices, options, N], and their log-probabilities."""
    choices, _, count = logits.shape
    logits -= np.maximum.reduce(logits, 1, keepdims=True)
    cumulative = np.exp(logits).cumsum(1)
    totals = cumulative[:, -1]
    # Above 0 and at most the total, so that it never falls on an option with no weight.
    threshold = (1 - rng.random(totals.shape, np.float32)) * totals
    chosen = np.add.reduce(cumulative < threshold[:, None], 1)
    return chosen, logits[np.arange(choices)[:, None], chosen, np.arange(count)] - np.log(totals)


class _Gaussian:
    def __init__(self, speed: float, weights: Arrays) -> None:
        self._mean, self._speed = Dense(weights, "head.gaussian.mean"), speed
        self._scaled_log_std = weights["head.gaussian.scaled_log_std"][:, None]

    def sample(self, features: Array, rows: Arrays, rng: np.random.Generator) -> tuple[Array, Array]:
        mean, log_std = self._mean(features), self._speed * self._scaled_log_std
        deviations = rng.standard_normal(mean.shape, np.float32)
        log_prob = np.add.reduce(-0.5 * deviations * deviations - (log_std + HALF_LOG_TWO_PI))
        return mean + deviations * np.exp(log_std), log_prob


class _Dueling:
    def __init__(self, weights: Arrays) -> None:
        self._dense, self._exploration = Dense(weights, "head.dueling"), weights["head.exploration"]

    def sample(self, features: Array, rows: Arrays, rng: np.random.Generator) -> tuple[Array, Array]:
        advantages = self._dense(features)[:-1]
        draws = rng.random((len(advantages) + 1, features.shape[1]), np.float32)
        scores = np.where(draws[0] < self._exploration, draws[1:], advantages)
        if MASK_KEY in rows:
            scores[~rows[MASK_KEY].T] = FORBIDDEN_LOGIT
        return scores.argmax(0)[None], np.zeros(features.shape[1], np.float32)


class _Bounded:
    def __init__(self, std: float, weights: Arrays) -> None:
        self._squashed, self._std = "head.moments.weight" in weights, std
        self._dense = Dense(weights, "head.moments" if self._squashed else "head.centre")
        self._exploration = weights["head.exploration"]

    def sample(self, features: Array, rows: Arrays, rng: np.random.Generator) -> tuple[Array, Array]:
        outputs = self._dense(features)
        if self._squashed:
            mean, log_std = np.split(outputs, 2)
            action = np.tanh(rng.normal(mean, np.exp(log_std.clip(*LOG_STD_RANGE))))
        else:
            action = rng.normal(np.tanh(outputs), self._std).clip(-1, 1)
        explores = rng.random(features.shape[1]) < self._exploration
        action = np.where(explores, rng.uniform(-1, 1, action.shape), action)
        return action, np.zeros(len(explores), np.float32)


def stacked(arrays: Any) -> Array:
    """Those arrays end to end along the first axis. One is not copied."""
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
