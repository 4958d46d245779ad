"""Draws learning curves: a panel for each env, and a line with a confidence band for each setting."""

import io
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

from axiomrl.errors import SettingsError, printable
from axiomrl.experiment.analysis.curves import Curve, by_env, by_setting, env_titles
from axiomrl.experiment.analysis.tables import Rows, write_csv
from axiomrl.storage.folder import replacing
from axiomrl_ext.intervals import CONFIDENCE

MOST_POINTS = 200
MOST_COLUMNS = 3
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


def plot(
    curves: list[Curve], output: Path | None, metric: str, against: str, kind: str = "ci", ax: Any = None
) -> Figure:
    """Draws the curves, with that `kind` of band, and writes any `output`."""
    with matplotlib.rc_context(STYLE):
        figure = draw(curves, metric, against, kind, ax)
        if output:
            save(figure, output, _rows(curves, against, kind))
    return figure


def save(figure: Figure, output: Path, numbers: Rows) -> None:
    """Writes the figure as a picture, or its numbers if the output is a .csv file."""
    suffix = output.suffix[1:].lower()
    if suffix == "csv":
        write_csv(output, numbers)
    elif suffix in FigureCanvasBase.get_supported_filetypes():
        with replacing(output) as draft:
            figure.savefig(draft, dpi=200, bbox_inches="tight")
    else:
        raise SettingsError(
            f"--output must be a picture, such as .png, .pdf or .svg, or a .csv file, not {output}"
        )


def draw(curves: list[Curve], metric: str, against: str, kind: str = "ci", ax: Any = None) -> Figure:
    """Draws a panel for each env: the axes in `ax`, or those of a new figure."""
    envs = by_env(curves)
    given = _new_panels(len(envs)) if ax is None else list(np.ravel(ax))
    if len(given) < len(envs):
        raise SettingsError(f"the runs are of {len(envs)} envs, so ax must hold that many axes")
    panels = dict(zip(envs, given, strict=False))
    figure = given[0].figure
    styles = cycle(product(("-", "--", ":"), COLOURS))
    keys = []
    for (label, own), (dashes, colour) in zip(by_setting(curves).items(), styles, strict=False):
        for env, seeds in by_env(own).items():
            _draw_setting(panels[env], seeds, against, kind, colour, dashes)
        counts = "/".join(map(str, sorted({len(seeds) for seeds in by_env(own).values()})))
        text = f"{printable(label)} ({counts} seed{'s' * (counts != '1')})"
        keys.append(Line2D([], [], color=colour, ls=dashes, label=text))
    titles = env_titles(envs)
    for env, axes in panels.items():
        # Given axes made their labels before STYLE held.
        axes.set_title(printable(titles[env]), parse_math=False)
        axes.set_ylabel(printable(AXIS_NAMES.get(metric, metric)), parse_math=False)
        axes.set(xlabel="Steps" if against == "steps" else "Training time (s)", xlim=(0, None))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    if ax is None:
        figure.legend(handles=keys, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    else:
        given[0].legend(handles=[*given[0].get_legend_handles_labels()[0], *keys], frameon=False)
    return figure


def _new_panels(count: int) -> list[Any]:
    columns = min(count, MOST_COLUMNS)
    rows = math.ceil(count / columns)
    figure = _Figure((4.4 * columns, 3.1 * rows), layout="constrained")
    return [figure.add_subplot(rows, columns, place + 1) for place in range(count)]


class _Figure(Figure):
    def _repr_png_(self) -> bytes:
        """For a notebook, which shows only pyplot's figures by itself."""
        self.savefig(picture := io.BytesIO(), format="png", bbox_inches="tight")
        return picture.getvalue()


def _rows(curves: list[Curve], against: str, kind: str) -> Rows:
    names = (against, "mean", "low", "high", "seeds")
    return [
        {"label": label, "env": env}
        | {name: None if math.isnan(cell) else cell for name, cell in zip(names, point, strict=True)}
        for label, own in by_setting(curves).items()
        for env, seeds in by_env(own).items()
        for point in zip(*(column.tolist() for column in band(seeds, against, kind)), strict=True)
    ]


def band(seeds: list[Curve], against: str, kind: str = "ci") -> tuple[np.ndarray, ...]:
    """The grid, the mean, the band's lower and upper edge, and the number of runs at each point.

    It spans only what every run covers. A mean over fewer runs would jump wherever one ends.
    """
    lines = [(getattr(curve, against), curve.values) for curve in seeds]
    end = min(x[-1] for x, _ in lines)
    start = max(x[0] for x, _ in lines)
    if against == "steps" and max(curve.first_step for curve in seeds) <= end:
        start = min(start, end)
    # No finer than the data, since seeds that cross between two points would pinch the band.
    finest = max((x[(start < x) & (x < end)] for x, _ in lines), key=len)
    grid = np.union1d(finest[:: math.ceil(len(finest) / MOST_POINTS) or 1], [start, end] * int(start <= end))
    values = np.ma.masked_invalid([np.interp(grid, x, y) for x, y in lines])
    counts = values.count(0)
    mean = values.mean(0)
    std = values.std(0, ddof=1)
    students = std / np.sqrt(counts) * stats.t.ppf((1 + CONFIDENCE) / 2, counts - 1)
    error = {"ci": students, "std": std}.get(kind, np.nan)
    edges = (values.min(0), values.max(0)) if kind == "range" else (mean - error, mean + error)
    return grid, *(line.filled(np.nan) for line in (mean, *edges)), counts


def _draw_setting(axes: Axes, seeds: list[Curve], against: str, kind: str, colour: str, dashes: str) -> None:
    """Past the end of the shortest run, each of the others goes on as a faint line of its own."""
    grid, mean, low, high, _ = band(seeds, against, kind)
    axes.plot(grid, mean, color=colour, ls=dashes, lw=1.7, marker="o" if len(grid) == 1 else "")
    covered = grid.max(initial=-1)
    for curve in seeds:
        x = getattr(curve, against)
        budget = curve.settings["total_steps"] if against == "steps" else np.inf
        if min(x[-1], budget) > covered:
            rest = np.union1d(grid[-1:], x[x > covered])
            marker = "o" if len(rest) == 1 else ""
            axes.plot(
                rest,
                np.interp(rest, x, curve.values),
                color=colour,
                ls=dashes,
                lw=1,
                alpha=0.3,
                marker=marker,
            )
    # Few seeds give a wide band, which must not squeeze the lines flat.
    lowest, highest = min(curve.values.min() for curve in seeds), max(curve.values.max() for curve in seeds)
    axes.update_datalim([(0, lowest), (0, highest)])
    limits = axes.dataLim.frozen()
    axes.fill_between(grid, low, high, color=colour, alpha=0.16, lw=0)
    axes.dataLim.set(limits)
