"""Draws a comparison: for each env, the arms' scores, their differences and the chances of improvement."""

from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from axiomrl.errors import printable
from axiomrl.experiment.analysis.curves import env_titles
from axiomrl.experiment.analysis.tables import Rows
from axiomrl_ext.plot import AXIS_NAMES, COLOURS, STYLE, save

INCHES_PER_ROW = 0.4


def plot_comparison(result: dict[str, Any], output: Path) -> None:
    """Writes a picture of what `compare` has returned."""
    with matplotlib.rc_context(STYLE):
        save(draw(result), output, result["comparisons"])


def draw(result: dict[str, Any]) -> Figure:
    """Each env gets a row of panels. An estimate is a dot, and its interval a line."""
    envs = list(dict.fromkeys(row["env"] for row in result["settings"]))
    arms, pairs = (
        [[row for row in result[table] if row["env"] == env] for env in envs]
        for table in ("settings", "comparisons")
    )
    heights = [1.2 + INCHES_PER_ROW * len(own) for own in arms]
    longest_name = max(len(row["setting"]) for row in result["settings"])
    figure = Figure((10 + 0.25 * longest_name, sum(heights)), layout="constrained")
    panels = figure.subplots(len(envs), 3, squeeze=False, height_ratios=heights)
    titles = env_titles(filter(None, envs))
    for env, own_arms, own_pairs, (scores, differences, chances) in zip(
        envs, arms, pairs, panels, strict=True
    ):
        metric = AXIS_NAMES.get(result["metric"], result["metric"]) if env else "Normalised score"
        scores.set_title(printable(titles[env] if env else "All envs"), loc="left")
        scores.set_xlabel(printable(f"{metric}, interquartile mean"))
        _draw_intervals(scores, own_arms, ("iqm", "low", "high"), [row["setting"] for row in own_arms])
        names = [f"{row['setting']} vs {row['baseline']}" for row in own_pairs]
        for axes, key, neutral in ((differences, "difference", 0), (chances, "probability", 0.5)):
            axes.set_visible(bool(own_pairs))
            axes.axvline(neutral, color="0.4", lw=1, ls="--")
            _draw_intervals(axes, own_pairs, (key, f"{key}_low", f"{key}_high"), names)
        differences.set_xlabel("Difference")
        chances.set(xlabel="Probability of improvement", xlim=(-0.03, 1.03), yticklabels=[])
    return figure


def _draw_intervals(axes: Axes, rows: Rows, keys: tuple[str, str, str], names: list[str]) -> None:
    for place, row in enumerate(rows):
        value, low, high = (row[key] for key in keys)
        if low is not None:
            axes.hlines(place, low, high, color=COLOURS[0], lw=7, alpha=0.3)
        axes.plot(value, place, "o", color=COLOURS[0])
    axes.set_yticks(range(len(rows)), [printable(name) for name in names])
    axes.set_ylim(len(rows) - 0.4, -0.6)
