"""Draws learning curves: what `axiomrl.plot` and the plot command do."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal, get_args

from axiomrl.config.extras import load_feature
from axiomrl.errors import SettingsError
from axiomrl.experiment.analysis.curves import read_curves
from axiomrl.experiment.analysis.tables import Where, as_paths

Band = Literal["ci", "std", "range", "none"]


def plot(
    runs: Where | Iterable[Where],
    output: Where | None = None,
    *,
    metric: str = "episode_return",
    x: Literal["steps", "time"] = "steps",
    labels: Sequence[str] = (),
    smooth: int = 1,
    band: Band = "ci",
    ax: Any = None,
) -> Any:
    """Draws learning curves, with the seeds of one setting as their mean. Returns the matplotlib figure.

    Args:
        runs: A run or a folder of runs, or a list of those.
        output: A picture to write, or a .csv file for the lines' numbers.
        metric: A key of metrics.jsonl, `eval_return`, or `eval/KEY`.
        x: What to draw against.
        labels: A name for each of `runs`.
        smooth: How many points of a run to average.
        band: The mean's 95% confidence interval, the seeds' deviation, their range, or none.
        ax: An Axes to draw on, or one for each env.
    """
    is_count = isinstance(smooth, int) and smooth >= 1
    if band not in get_args(Band) or x not in ("steps", "time") or not is_count:
        bands = ", ".join(get_args(Band))
        raise SettingsError(f"band must be one of {bands}, x steps or time, and smooth 1 or more")
    curves = read_curves(as_paths(runs), metric, labels)
    smoothed = [curve.smoothed(smooth) for curve in curves]
    against = "seconds" if x == "time" else x
    return load_feature("plot")(smoothed, output and Path(output), metric, against, band, ax)
