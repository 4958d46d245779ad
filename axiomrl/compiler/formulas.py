"""What torch's elementwise operations and reductions work out, by their names in `torch.ops.aten`."""

import math
import operator
from collections.abc import Callable
from typing import Any

from axiomrl.compiler.functions import (
    at_least,
    at_most,
    exp,
    expm1,
    log,
    log1p,
    maximum,
    minimum,
    sigmoid,
    sqrt,
    tanh,
)
from axiomrl.compiler.ir import Vector
from axiomrl.compiler.loops import Reduction

LARGEST = {"float32": (2 - 2.0**-23) * 2.0**127, "float64": (2 - 2.0**-52) * 2.0**1023}


def _scaled(values: Any, factor: float) -> Any:
    return values if factor == 1 else values * factor


def _clamp(values: Vector, least: Any = None, most: Any = None) -> Vector:
    values = values if least is None else maximum(values, least)
    return values if most is None else minimum(values, most)


def _lerp(start: Vector, end: Vector, weight: Any) -> Vector:
    """Works from the nearer end, so that a weight of 0 or 1 is exact."""
    share, gap = start.like(weight), end - start
    return (abs(share) < 0.5).choose(gap.times_plus(share, start), gap.times_plus(share - 1, end))


def _nan_to_num(values: Vector, nan: Any = None, high: Any = None, low: Any = None) -> Vector:
    if not values.is_float:
        return values
    largest = LARGEST[values.dtype]
    result = (values == math.inf).choose(largest if high is None else high, values)
    result = (values == -math.inf).choose(-largest if low is None else low, result)
    return (values != values).choose(nan or 0, result)


def _pow(base: Any, exponent: Any) -> Vector:
    if isinstance(exponent, Vector):
        return exponent.like(base).intrinsic("pow", exponent)
    if exponent in (1, 2, 3):
        return math.prod([base] * int(exponent - 1), start=base)
    return sqrt(base) if exponent == 0.5 else base.intrinsic("pow", exponent)


def _softplus(values: Vector, beta: float = 1, threshold: float = 20) -> Vector:
    scaled = _scaled(values, beta)
    return (scaled > threshold).choose(values, _scaled(log1p(exp(scaled)), 1 / beta))


def _softplus_backward(gradient: Vector, values: Vector, beta: float, threshold: float) -> Vector:
    scaled = _scaled(values, beta)
    return (scaled > threshold).choose(gradient, gradient * sigmoid(scaled))


def _elu(values: Vector, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Vector:
    return _scaled((values > 0).choose(values, _scaled(expm1(_scaled(values, input_scale)), alpha)), scale)


def _elu_backward(
    gradient: Vector, alpha: float, scale: float, input_scale: float, is_result: bool, values: Vector
) -> Vector:
    slope = values + alpha * scale if is_result else _scaled(exp(_scaled(values, input_scale)), alpha * scale)
    return gradient * (values <= 0).choose(_scaled(slope, input_scale), scale)


def _sign(values: Vector) -> Vector:
    return (values > 0).to(values.dtype) - (values < 0)


# Their tensors are first converted to the result's dtype, but for those in CONDITIONS.
ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": lambda one, other, alpha=1: one + _scaled(other, alpha),
    "sub": lambda one, other, alpha=1: one - _scaled(other, alpha),
    "rsub": lambda one, other, alpha=1: other - _scaled(one, alpha),
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
    "abs": operator.abs,
    "sign": _sign,
    "sgn": _sign,
    "reciprocal": lambda values: 1 / values,
    "sqrt": sqrt,
    "rsqrt": lambda values: 1 / sqrt(values),
    "pow": _pow,
    "exp": exp,
    "expm1": expm1,
    "log": log,
    "log1p": log1p,
    "addcmul": lambda term, one, other, value=1: _scaled(one, value).times_plus(other, term),
    "addcdiv": lambda term, one, other, value=1: term + _scaled(one, value) / other,
    "lerp": _lerp,
    "maximum": maximum,
    "minimum": minimum,
    "clamp": _clamp,
    "clamp_min": maximum,
    "clamp_max": minimum,
    "nan_to_num": _nan_to_num,
    "where": Vector.choose,
    "masked_fill": lambda values, mask, value: mask.choose(values.like(value), values),
    "bitwise_not": operator.invert,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "logical_not": lambda values: values == 0,
    "logical_and": lambda one, other: (one != 0) & (other != 0),
    "logical_or": lambda one, other: (one != 0) | (other != 0),
    "tanh": tanh,
    "tanh_backward": lambda gradient, outputs: gradient * (-outputs).times_plus(outputs, 1),
    "sigmoid": sigmoid,
    "sigmoid_backward": lambda gradient, outputs: gradient * (1 - outputs) * outputs,
    "relu": lambda values: at_least(values, 0),
    "threshold_backward": lambda gradient, values, threshold: (values <= threshold).choose(0, gradient),
    "elu": _elu,
    "elu_backward": _elu_backward,
    "softplus": _softplus,
    "softplus_backward": _softplus_backward,
}
CONDITIONS = {"where": 0, "masked_fill": 1}  # the place of the argument that stays a flag
ONLY_OF_FLOATS = {"pow", "addcmul"}
# Their tensors are converted to the dtype that both sides fit.
COMPARISONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    "isnan": lambda values: values != values,
}

SUM = Reduction(0, operator.add)
REDUCTIONS = {
    "sum": SUM,
    "mean": Reduction(0, operator.add, finish=operator.truediv),
    "amax": Reduction(-math.inf, maximum),
    "amin": Reduction(math.inf, minimum),
    "any": Reduction(0, operator.or_),
    "all": Reduction(1, operator.and_),
}
NORM = Reduction(0, operator.add, lambda values: values * values, lambda total, count: sqrt(total))
FIRST_PLACE = Reduction(2**31 - 1, at_most)


def adam_factors(count: Vector, lr: Vector, beta1: float, beta2: float) -> tuple[Vector, Vector]:
    """The factors of Adam's mean and of its deviation, which correct for the zeros that those start at."""
    count = count.to("float64")
    return lr.to("float64") / (1 - _pow(beta1, count)), 1 / sqrt(1 - _pow(beta2, count))


def adam(
    weight: Vector,
    mean: Vector,
    square: Vector,
    gradient: Vector,
    rate: Vector,
    correction: Vector,
    excess: Vector,
    skips: Vector,
    beta1: float,
    beta2: float,
    eps: float,
) -> list[Vector]:
    """The weight and its moments after a step of Adam (Kingma and Ba 2015) on the gradient over `excess`."""
    gradient /= excess
    new_mean = (gradient - mean).times_plus(1 - beta1, mean)
    new_square = (gradient * (1 - beta2)).times_plus(gradient, square * beta2)
    new_weight = weight - rate * new_mean / sqrt(new_square).times_plus(correction, eps)
    pairs = (weight, new_weight), (mean, new_mean), (square, new_square)
    return [(skips == 1).choose(old, new) for old, new in pairs]
