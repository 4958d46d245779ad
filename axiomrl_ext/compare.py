"""Scores each arm of an experiment, and sets the arms against a baseline."""

import logging
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from axiomrl.errors import SettingsError
from axiomrl.experiment.analysis.curves import Curve, by_env
from axiomrl.experiment.analysis.tables import Rows
from axiomrl_ext.intervals import Estimate, difference, interquartile_mean, probability_of_improvement
from axiomrl_ext.plot_comparison import plot_comparison

log = logging.getLogger(__name__)


def compare(
    arms: dict[str, list[Curve]],
    metric: str,
    steps: int | None,
    normalize: bool,
    minimize: bool,
    baseline: str,
    output: Path | None,
) -> dict[str, Any]:
    """Each run is scored at `steps`: by default, as far as all runs of its env have come.

    An arm has a row for each env. With `normalize` it has one for all, whose `env` is None.
    """
    envs = by_env(curve for own in arms.values() for curve in own)
    at = {env: steps or _last_common_step(own) for env, own in envs.items()}
    scores = {curve.dir: _score(curve, at[env]) for env, own in envs.items() for curve in own}
    for own in envs.values() if normalize else ():
        ordered = sorted((scores[curve.dir] for curve in own), reverse=minimize)
        worst, best = ordered[0], ordered[-1]
        scores |= {curve.dir: abs(scores[curve.dir] - worst) / (abs(best - worst) or 1) for curve in own}
    sign = -1 if minimize and not normalize else 1

    rows: Rows = []
    for label, own in arms.items():
        strata = {env: [scores[curve.dir] for curve in seeds] for env, seeds in sorted(by_env(own).items())}
        if normalize and (missing := sorted(envs.keys() - strata.keys())):
            raise SettingsError(
                f"{label} has no run on {missing[0]}, so a mean over all envs would not be comparable; "
                "drop --normalize to get a table for each env"
            )
        tables = {None: strata} if normalize else {env: {env: strata[env]} for env in strata}
        for env, pooled in tables.items():
            iqm, low, high = interquartile_mean(list(pooled.values()))
            row = {"setting": label, "env": env, "runs": sum(map(len, pooled.values()))}
            rows.append(row | {"iqm": iqm, "low": low, "high": high, "scores": pooled})
    rows.sort(key=lambda row: (row["env"] or "", -sign * row["iqm"]))
    comparisons = [
        _comparison(arm, other, sign)
        for _, ranked in groupby(rows, lambda row: row["env"])
        for arm, other in _pairs(list(ranked), baseline)
    ]
    result = {"metric": metric, "steps": at, "settings": rows, "comparisons": comparisons}
    if output:
        plot_comparison(result, output)
    return result


def _pairs(ranked: Rows, baseline: str) -> list[tuple[dict[str, Any], dict[str, Any]]]:
    """Each arm of one env with the baseline. Without a baseline, the best arm with each of the others."""
    if not baseline:
        return [(ranked[0], other) for other in ranked[1:]]
    if not (base := next((row for row in ranked if row["setting"] == baseline), None)):
        log.warning("%s has no run on %s, so the arms there have no baseline.", baseline, ranked[0]["env"])
        return []
    return [(row, base) for row in ranked if row is not base]


def _comparison(arm: dict[str, Any], baseline: dict[str, Any], sign: int) -> dict[str, Any]:
    """`sign` is -1 if lower scores are better."""
    means = (Estimate(row["iqm"], row["low"], row["high"]) for row in (arm, baseline))
    merits = ([[sign * score for score in own] for own in row["scores"].values()] for row in (arm, baseline))
    estimates = {"difference": difference(*means), "probability": probability_of_improvement(*merits)}
    row = {"setting": arm["setting"], "baseline": baseline["setting"], "env": arm["env"]}
    for name, (value, low, high) in estimates.items():
        row |= {name: value, f"{name}_low": low, f"{name}_high": high}
    return row


def _last_common_step(curves: list[Curve]) -> int:
    short, late = min(curves, key=lambda own: own.steps[-1]), max(curves, key=lambda own: own.first_step)
    if late.first_step > short.steps[-1]:
        raise SettingsError(
            f"{late.dir} has its first value at step {late.steps[0]:,.0f}, and {short.dir} has come to step "
            f"{short.steps[-1]:,.0f} only; train that run for longer, or leave it out"
        )
    return int(short.steps[-1])


def _score(curve: Curve, steps: int) -> float:
    if steps > curve.steps[-1]:
        raise SettingsError(f"{curve.dir} has come to step {curve.steps[-1]:,.0f} only; lower --steps")
    if steps < curve.first_step:
        raise SettingsError(f"{curve.dir} has its first value at step {curve.steps[0]:,.0f}; raise --steps")
    return float(np.interp(steps, curve.steps, curve.values))
