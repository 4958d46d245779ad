"""Interquartile means (Agarwal et al. 2021), with intervals that hold for few runs too."""

from typing import Any

import numpy as np
from scipy import stats

from axiomrl.errors import SettingsError
from axiomrl.experiment.analysis.curves import Curve, by_env, by_setting

CONFIDENCE = 0.95


def compare(curves: list[Curve], steps: int | None, normalize: bool) -> dict[str, Any]:
    """Each run is scored at `steps`: by default, as far as all runs of its env have come.

    A setting has a row for each env. With `normalize` it has one for all, whose `env` is None.
    """
    envs = by_env(curves)
    at = {env: steps or int(min(curve.steps[-1] for curve in own)) for env, own in envs.items()}
    scores = {curve.dir: _score(curve, at[curve.env]) for curve in curves}
    for own in envs.values() if normalize else ():
        lowest, highest = (pick(scores[curve.dir] for curve in own) for pick in (min, max))
        scores |= {curve.dir: (scores[curve.dir] - lowest) / (highest - lowest or 1) for curve in own}

    rows = []
    for label, own in by_setting(curves).items():
        strata = {env: [scores[curve.dir] for curve in seeds] for env, seeds in by_env(own).items()}
        if normalize and (missing := sorted(envs.keys() - strata.keys())):
            raise SettingsError(
                f"{label} has no run on {missing[0]}, so a mean over all envs would not be comparable; "
                "drop --normalize to get a table for each env"
            )
        tables = {None: strata} if normalize else {env: {env: strata[env]} for env in strata}
        for env, pooled in tables.items():
            iqm = interquartile_mean(list(pooled.values()))
            runs = sum(map(len, pooled.values()))
            rows.append({"setting": label, "env": env, "runs": runs, **iqm, "scores": pooled})
    return {"steps": at, "settings": sorted(rows, key=lambda row: (row["env"] or "", -row["iqm"]))}


def interquartile_mean(strata: list[list[float]]) -> dict[str, Any]:
    """The mean of the middle half of all scores, with Student's interval for a trimmed mean (Yuen 1974).

    Only the spread within each env counts, so there is no interval if an env has a single run. The error is
    at least that of the plain mean: where a few seeds fail, the middle half can agree by chance.
    """
    ranked = np.sort(np.concatenate(strata))
    middle = ranked[len(ranked) // 4 : len(ranked) - len(ranked) // 4]
    iqm = float(middle.mean())
    if min(map(len, strata)) < 2:
        return {"iqm": iqm, "low": None, "high": None}
    counts = np.array([len(scores) for scores in strata])
    plain = np.array([np.var(scores, ddof=1) for scores in strata]) * counts / len(ranked) ** 2
    winsorized = np.array([np.var(np.clip(scores, middle[0], middle[-1]), ddof=1) for scores in strata])
    trimmed = winsorized * counts * (len(ranked) - 1) / (len(ranked) * len(middle) * (len(middle) - 1))
    variances = max(plain, trimmed, key=np.sum)
    if not variances.any():
        return {"iqm": iqm, "low": iqm, "high": iqm}
    shares = variances / variances.sum()
    freedom = 1 / (shares**2 / (counts - 1)).sum()  # Welch and Satterthwaite's
    freedom = min(freedom, max(2, len(middle) - 1))  # with 1, four runs would say less than three
    error = float(stats.t.ppf((1 + CONFIDENCE) / 2, freedom) * np.sqrt(variances.sum()))
    return {"iqm": iqm, "low": iqm - error, "high": iqm + error}


def _score(curve: Curve, steps: int) -> float:
    if steps > curve.steps[-1]:
        raise SettingsError(f"{curve.dir} has come to step {curve.steps[-1]:,.0f} only; lower --steps")
    if steps < curve.first_step:
        raise SettingsError(f"{curve.dir} has its first value at step {curve.steps[0]:,.0f}; raise --steps")
    return float(np.interp(steps, curve.steps, curve.values))
