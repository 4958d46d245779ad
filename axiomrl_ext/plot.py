"""Draws learning curves: a panel for each env, and a line with a confidence band for each setting."""

import math
from itertools import cycle, product
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter
from scipy import stats

from axiomrl.errors import SettingsError
from axiomrl.storage.curves import Curve, by_setting, grouped
from axiomrl.storage.folder import replacing

POINTS, CONFIDENCE, MOST_COLUMNS = 200, 0.95, 3
# Okabe and Ito's, which stay apart for the colour-blind.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
AXIS_NAMES = {"episode_return": "Episode return", "eval_return": "Evaluation return"}
STYLE: Any = {
    "text.parse_math": False,  # a $ in a name is a $
    "pdf.fonttype": 42,  # journals refuse type 3
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "0.92",
    "axes.axisbelow": True,
}


def plot(curves: list[Curve], output: Path, metric: str, against: str) -> None:
    if output.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise SettingsError(f"--output must be a picture, such as .png, .pdf or .svg, not {output.name}")
    with matplotlib.rc_context(STYLE), replacing(output) as draft:
        draw(curves, metric, against).savefig(draft, dpi=200, bbox_inches="tight")


def draw(curves: list[Curve], metric: str, against: str) -> Figure:
    envs, groups = list(grouped(curves, lambda curve: curve.env)), by_setting(curves)
    columns = min(len(envs), MOST_COLUMNS)
    rows = math.ceil(len(envs) / columns)
    figure = Figure((4.4 * columns, 3.1 * rows), layout="constrained")
    panels = {env: figure.add_subplot(rows, columns, place) for place, env in enumerate(envs, 1)}
    keys = []
    for (label, own), (dashes, colour) in zip(groups.items(), cycle(product(("-", "--", ":"), COLOURS))):
        by_env = grouped(own, lambda curve: curve.env)
        for env, seeds in by_env.items():
            _draw_setting(panels[env], seeds, against, colour, dashes)
        counts = "/".join(map(str, sorted({len(seeds) for seeds in by_env.values()})))
        keys.append(
            Line2D([], [], color=colour, ls=dashes, label=f"{label} ({counts} seed{'s' * (counts != '1')})")
        )
    for env, axes in panels.items():
        axes.set(title=env.rpartition(":")[2], ylabel=AXIS_NAMES.get(metric, metric))
        axes.set(xlabel="Steps" if against == "steps" else "Training time (s)", xlim=(0, None))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    figure.legend(handles=keys, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return figure


def band(seeds: list[Curve], against: str) -> tuple[np.ndarray, ...]:
    """The grid, the mean, half of Student's interval for it, and how many runs reach each point."""
    lines = [(getattr(curve, against), curve.values) for curve in seeds]
    ends = [x[-1] for x, _ in lines]
    # From where every run has begun, or from the end of one that is over by then.
    start = min(max(x[0] for x, _ in lines), min(ends))
    # No finer than the data, since seeds that cross between two points would pinch the band.
    longest = lines[int(np.argmax(ends))][0]
    grid = np.union1d(longest[longest > start][:: math.ceil(len(longest) / POINTS)], [start, *ends])
    values = np.ma.masked_invalid([np.interp(grid, x, y, left=np.nan, right=np.nan) for x, y in lines])
    counts = values.count(0)
    error = values.std(0, ddof=1) / np.sqrt(counts) * stats.t.ppf((1 + CONFIDENCE) / 2, counts - 1)
    return grid, values.mean(0).filled(np.nan), error.filled(np.nan), counts


def _draw_setting(axes: Axes, seeds: list[Curve], against: str, colour: str, dashes: str) -> None:
    """Where some seeds have ended, the line is faint and has no band, since it is another average."""
    grid, mean, error, counts = band(seeds, against)
    whole = counts == len(seeds)
    marker = "o" if len(grid) == 1 else ""
    axes.plot(grid, mean, color=colour, ls=dashes, lw=1, alpha=0.45, marker=marker)
    axes.plot(grid[whole], mean[whole], color=colour, ls=dashes, lw=1.7)
    # Few seeds give a wide band, which must not squeeze the lines flat.
    lowest, highest = min(curve.values.min() for curve in seeds), max(curve.values.max() for curve in seeds)
    axes.update_datalim([(grid[0], lowest), (grid[0], highest)])
    limits = axes.dataLim.frozen()
    axes.fill_between(
        grid[whole], (mean - error)[whole], (mean + error)[whole], color=colour, alpha=0.16, lw=0
    )
    axes.dataLim.set(limits)
