"""The statistics of Agarwal et al. 2021, with intervals that hold for few runs too.

The paper's bootstrap only redraws the scores that were seen, so with few seeds its intervals are too narrow.
Each function takes an arm's scores as one list for each env.
"""

import math
from statistics import fmean, harmonic_mean
from typing import NamedTuple

import numpy as np
from scipy import optimize, special, stats

CONFIDENCE = 0.95
Scores = list[list[float]]


class Estimate(NamedTuple):
    """A value and its confidence interval, which is None where the scores cannot give one."""

    value: float
    low: float | None = None
    high: float | None = None


def interquartile_mean(strata: Scores) -> Estimate:
    """The mean of the middle half of all scores, with Student's interval for a trimmed mean (Yuen 1974).

    Only the spread within each env counts, so there is no interval if an env has a single run. The error is
    at least that of the plain mean: where a few seeds fail, the middle half can agree by chance.
    """
    ranked = np.sort(np.concatenate(strata))
    middle = ranked[len(ranked) // 4 : len(ranked) - len(ranked) // 4]
    iqm = float(middle.mean())
    if min(map(len, strata)) < 2:
        return Estimate(iqm)
    if not any(map(np.ptp, strata)):
        return Estimate(iqm, iqm, iqm)
    counts = np.array([len(scores) for scores in strata])
    plain = np.array([np.var(scores, ddof=1) for scores in strata]) * counts / len(ranked) ** 2
    winsorized = np.array([np.var(np.clip(scores, middle[0], middle[-1]), ddof=1) for scores in strata])
    trimmed = winsorized * counts * (len(ranked) - 1) / (len(ranked) * len(middle) * (len(middle) - 1))
    variances = max(plain, trimmed, key=np.sum)
    shares = variances / variances.sum()
    freedom = 1 / (shares**2 / (counts - 1)).sum()  # Welch and Satterthwaite's
    freedom = min(freedom, max(2, len(middle) - 1))  # with 1, four runs would say less than three
    error = float(stats.t.ppf((1 + CONFIDENCE) / 2, freedom) * np.sqrt(variances.sum()))
    return Estimate(iqm, iqm - error, iqm + error)


def difference(arm: Estimate, baseline: Estimate) -> Estimate:
    """The difference of two interquartile means, whose errors add in quadrature (Banerjee's interval).

    Welch's interval is narrower, but too narrow where the noisier arm has the fewer runs. If neither arm's
    scores vary, nothing shows how large the error is.
    """
    value = arm.value - baseline.value
    if arm.high is None or baseline.high is None:
        return Estimate(value)
    error = math.hypot(arm.high - arm.value, baseline.high - baseline.value)
    return Estimate(value, value - error, value + error) if error else Estimate(value)


def probability_of_improvement(arm: Scores, baseline: Scores) -> Estimate:
    """The chance that a run of the arm scores above a run of the baseline, on an env drawn at random.

    A tie counts half. Whatever the scores' distributions, the variance on one env is at most p (1 - p) / n,
    where n counts the runs of the smaller arm. So the interval is that of n tosses of a coin, which stays
    wide where a few runs all win.
    """
    pairs = list(zip(arm, baseline, strict=True))
    chance = fmean((np.sign(np.subtract.outer(*pair)).mean() + 1) / 2 for pair in pairs)
    counts = [min(map(len, pair)) for pair in pairs]
    if min(counts) < 2:
        return Estimate(chance)
    tosses = len(counts) * harmonic_mean(counts)
    return Estimate(chance, _lowest_chance(chance, tosses), 1 - _lowest_chance(1 - chance, tosses))


def _lowest_chance(share: float, tosses: float) -> float:
    """The lower end of the binomial mid-p interval, where that share of the tosses has won."""
    wins, losses = share * tosses, (1 - share) * tosses

    def excess(chance: float) -> float:
        at_least = special.betainc(wins, losses + 1, chance)
        more = special.betainc(wins + 1, losses, chance) if losses else 0
        return (at_least + more) / 2 - (1 - CONFIDENCE) / 2

    return optimize.brentq(excess, 0, 1) if wins else 0.0
