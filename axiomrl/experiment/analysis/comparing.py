"""Compares the arms of an experiment: what `axiomrl.compare` and the compare command do."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from axiomrl.config.extras import load_feature
from axiomrl.config.settings import Config
from axiomrl.errors import SettingsError
from axiomrl.experiment.analysis.curves import Curve, by_setting, find_runs, read_curves
from axiomrl.experiment.analysis.tables import Where, as_paths
from axiomrl.storage.hub import local_path


def compare(
    runs: Where | Iterable[Where],
    output: Where | None = None,
    *,
    metric: str = "episode_return",
    steps: float | str | None = None,
    normalize: bool = False,
    baseline: Where = "",
    minimize: bool = False,
    labels: Sequence[str] = (),
) -> dict[str, Any]:
    """Scores each arm, which is the seeds of one setting, and tells how much better one arm is than another.

    Args:
        runs: A run or a folder of runs, or a list of those.
        output: A picture to write, or a .csv file for the comparisons.
        metric: A key of metrics.jsonl, `eval_return`, or `eval/KEY`.
        steps: The step at which to score the runs. By default it is the last that all runs of an env reached.
        normalize: Pool the envs, each scaled from 0 for its worst run to 1 for its best.
        baseline: The arm to compare the others with, as its name or as a path to its runs. By default the
            best arm is compared with each of the others.
        minimize: Lower values of the metric are better.
        labels: A name for each of `runs`.

    Returns:
        A dict whose `settings` has each arm's interquartile mean, and whose `comparisons` has the
        differences and the probabilities of improvement. Each comes with its 95% confidence interval.
    """
    step = None if steps is None or steps == "" else _as_step(steps)
    arms = by_setting(read_curves(as_paths(runs), metric, labels))
    base = baseline and _arm_named(os.fspath(baseline), arms)
    return load_feature("compare")(arms, metric, step, normalize, minimize, base, output and Path(output))


def _as_step(steps: float | str) -> int:
    """Takes every spelling that --total-steps does."""
    try:
        return Config(total_steps=steps).total_steps
    except SettingsError:
        raise SettingsError(f"--steps must be a whole number above 0, such as 1e6, not {steps!r}") from None


def _arm_named(baseline: str, arms: dict[str, list[Curve]]) -> str:
    if baseline in arms:
        return baseline
    runs = find_runs([Path(baseline)]) if local_path(baseline).is_dir() else []
    found = [name for name, curves in arms.items() if any(curve.dir in runs for curve in curves)]
    if len(found) != 1:
        raise SettingsError(
            f"--baseline {baseline} must be the name or the folder of one of the arms that are compared: "
            + "; ".join(arms)
        )
    return found[0]
