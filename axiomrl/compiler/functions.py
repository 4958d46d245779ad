"""Mathematical functions of vectors. Each is right to a few roundings, and passes NaN on as torch does."""

import math
from collections.abc import Sequence
from typing import Any

from axiomrl.compiler.ir import Vector

MANTISSA_BITS, EXPONENT_BIAS = 23, 127  # of a float32
SMALLEST_NORMAL = 2.0**-126
ROUNDER = 1.5 * 2**MANTISSA_BITS  # adding this leaves a float32's nearest integer in its last bits
LOG_TWO_HEAD = 355 / 512  # has so few bits that its multiples are exact
SPLITMIX = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB  # Steele et al. 2014


def at_least(values: Vector, least: Any) -> Vector:
    """A NaN among the `values` stays. One in `least` does not, unlike in `maximum`."""
    return (values < least).choose(least, values)


def at_most(values: Vector, most: Any) -> Vector:
    return (values > most).choose(most, values)


def maximum(one: Vector, other: Any) -> Vector:
    return (
        (other != other).choose(other, at_least(one, other)) if _may_be_nan(other) else at_least(one, other)
    )


def minimum(one: Vector, other: Any) -> Vector:
    return (other != other).choose(other, at_most(one, other)) if _may_be_nan(other) else at_most(one, other)


def _may_be_nan(values: Any) -> bool:
    return isinstance(values, Vector) and values.is_float


def sqrt(values: Vector) -> Vector:
    return values.intrinsic("sqrt")


def exp(values: Vector) -> Vector:
    """Gives 0 where the result is too small for a normal float, since CPUs are slow at the others."""
    if values.dtype != "float32":
        return values.intrinsic("exp")
    half_power, rest = _exponential(at_most(at_least(values, -86.9), 89), lowered=1)
    return (values < -86.9).choose(0, rest.times_plus(half_power, half_power) * 2)


def expm1(values: Vector) -> Vector:
    if values.dtype != "float32":
        return (abs(values) < 1e-5).choose(values + 0.5 * values * values, exp(values) - 1)
    half_power, rest = _exponential(at_most(at_least(values, -20), 89), lowered=1)
    return rest.times_plus(half_power, half_power - 0.5) * 2


def tanh(values: Vector) -> Vector:
    doubled = at_most(at_least(values + values, -40), 40)
    if values.dtype != "float32":
        grown = expm1(doubled)
    else:
        power, rest = _exponential(doubled)
        grown = rest.times_plus(power, power - 1)
    return grown / (grown + 2)


def sigmoid(values: Vector) -> Vector:
    return 1 / (1 + exp(-values))


def _exponential(values: Vector, lowered: int = 0) -> tuple[Vector, Vector]:
    """Splits exp(x) into 2^n (1 + rest). Returns 2^(n - lowered), which cannot overflow, and the rest."""
    shifted = values.times_plus(1 / math.log(2), ROUNDER + EXPONENT_BIAS - lowered)
    whole = shifted - (ROUNDER + EXPONENT_BIAS - lowered)
    small = whole.times_plus(LOG_TWO_HEAD - math.log(2), whole.times_plus(-LOG_TWO_HEAD, values))
    power = (shifted.bits_as("int32") << MANTISSA_BITS).bits_as("float32")
    return power, small * _polynomial(small, [1 / math.factorial(order) for order in range(1, 8)])


def log(values: Vector) -> Vector:
    """Splits x into 2^n m, with m near 1, and sums the series of log m = 2 atanh((m - 1) / (m + 1))."""
    if values.dtype != "float32":
        return values.intrinsic("log")
    is_tiny = values < SMALLEST_NORMAL
    bits = is_tiny.choose(values * 2.0**MANTISSA_BITS, values).bits_as("int32")
    one, root_half = (values.like(number).bits_as("int32") for number in (1, math.sqrt(0.5)))
    biased = (bits + (one - root_half)) >> MANTISSA_BITS
    near_one = (bits - (biased << MANTISSA_BITS) + one).bits_as("float32")
    whole = biased.to("float32") - is_tiny.choose(values.like(EXPONENT_BIAS + MANTISSA_BITS), EXPONENT_BIAS)
    ratio = (near_one - 1) / (near_one + 1)
    series = ratio * _polynomial(ratio * ratio, [2 / order for order in (1, 3, 5, 7, 9)])
    special = (values == 0).choose(-math.inf, (values < 0).choose(math.nan, values))
    return ((values > 0) & (values < math.inf)).choose(whole.times_plus(math.log(2), series), special)


def log1p(values: Vector) -> Vector:
    """The quotient makes up for the rounding of 1 + x."""
    rounded = values + 1
    return ((rounded == 1) | (values == math.inf)).choose(values, log(rounded) * (values / (rounded - 1)))


def _polynomial(values: Vector, coefficients: Sequence[float]) -> Vector:
    """The coefficients begin with the constant."""
    total = values.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.times_plus(values, coefficient)
    return total


def uniform_pair(counts: Vector) -> tuple[Vector, Vector]:
    """Two independent float32 numbers strictly between 0 and 1, for each int64 count. It is SplitMix64."""
    step, first, second = (number - 2**64 for number in SPLITMIX)
    bits = counts * step
    bits = (bits ^ (bits >> 30)) * first
    bits = (bits ^ (bits >> 27)) * second
    bits ^= bits >> 31
    high, low = (half.to("int32") >> 32 - MANTISSA_BITS for half in (bits >> 32, bits))
    return (high.to("float32") + 0.5) * 2.0**-MANTISSA_BITS, (low.to("float32") + 0.5) * 2.0**-MANTISSA_BITS


def normal(counts: Vector) -> Vector:
    """A standard normal number for each count, by the Box-Muller transform."""
    for_radius, for_angle = uniform_pair(counts)
    angle = (for_angle - 0.5) * math.pi
    terms = [(-1) ** order / math.factorial(2 * order + 1) for order in range(6)]
    return sqrt(log(for_radius) * -2) * angle * _polynomial(angle * angle, terms)
