"""Interquartile means with stratified bootstrap intervals (Agarwal et al. 2021)."""

from typing import Any

import numpy as np
from scipy.stats import trim_mean

from axiomrl.errors import SettingsError
from axiomrl.experiment.analysis.curves import Curve, by_env, by_setting

RESAMPLES = 10_000
CONFIDENCE = 0.95


def compare(curves: list[Curve], steps: int | None, normalize: bool) -> dict[str, Any]:
    """Each run is scored at `steps`: by default, as far as all runs of its env have come."""
    at = {env: steps or int(min(curve.steps[-1] for curve in own)) for env, own in by_env(curves).items()}
    scores = {curve.dir: _score(curve, at[curve.env]) for curve in curves}
    for own in by_env(curves).values() if normalize else ():
        lowest, highest = (pick(scores[curve.dir] for curve in own) for pick in (min, max))
        scores |= {curve.dir: (scores[curve.dir] - lowest) / (highest - lowest or 1) for curve in own}

    rows = []
    for label, own in by_setting(curves).items():
        strata = {env: [scores[curve.dir] for curve in seeds] for env, seeds in by_env(own).items()}
        iqm = interquartile_mean(list(strata.values()))
        rows.append({"setting": label, "runs": len(own), **iqm, "scores": strata})
    return {"steps": at, "settings": sorted(rows, key=lambda row: -row["iqm"])}


def interquartile_mean(strata: list[list[float]]) -> dict[str, Any]:
    """Runs are resampled within each env. With one run in each, there is no interval."""
    low = high = None
    if any(len(scores) > 1 for scores in strata):
        rng = np.random.default_rng(0)
        resampled = np.hstack([rng.choice(scores, (RESAMPLES, len(scores))) for scores in strata])
        edges = [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2]
        low, high = np.quantile(trim_mean(resampled, 0.25, 1), edges).tolist()
    return {"iqm": float(trim_mean(np.concatenate(strata), 0.25)), "low": low, "high": high}


def _score(curve: Curve, steps: int) -> float:
    if steps > curve.steps[-1]:
        raise SettingsError(f"{curve.dir} has come to step {curve.steps[-1]:,.0f} only; lower --steps")
    if steps < curve.steps[0]:
        raise SettingsError(f"{curve.dir} has its first value at step {curve.steps[0]:,.0f}; raise --steps")
    return float(np.interp(steps, curve.steps, curve.values))
