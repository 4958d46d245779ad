"""The tables and curves of benchmarks.scores.learning, beside published scores."""

import math
from statistics import fmean, stdev
from typing import NamedTuple

import matplotlib.pyplot as plt
from matplotlib.ticker import EngFormatter
from scipy.stats import t as student

from benchmarks.common import ROOT
from benchmarks.report.tables import NOT_MEASURED, by_seed, number, step_count, table
from benchmarks.scores.learning import DEFAULTS, REPLAYED, STOPPED, SUITE, WELL_KNOWN, Row

CURVES = ROOT / "docs" / "learning.png"
COLOURS = {"appo": "#0072B2", "ppo": "#D55E00"}
SEEDS_FOR_AN_INTERVAL = 10


class Published(NamedTuple):
    score: float
    source: str  # docs/scores.md links to each


PUBLISHED = {
    "cartpole": Published(490.04, "CleanRL"),
    "acrobot": Published(-86.36, "CleanRL"),
    "lunarlander": Published(242.119, "RL Zoo"),
    "halfcheetah": Published(1442.64, "CleanRL"),
    "hopper": Published(2382.86, "CleanRL"),
    "walker": Published(2287.95, "CleanRL"),
    "halfcheetah-10m": Published(6262.56, "Sample Factory"),
    "ant-10m": Published(5876.09, "Sample Factory"),
    "humanoid-10m": Published(5439.48, "Sample Factory"),
    "cartpole-replay": Published(488.69, "CleanRL"),
    "acrobot-replay": Published(-91.54, "CleanRL"),
    "pendulum-sac": Published(-156.995, "RL Zoo"),
    "pendulum-td3": Published(-151.855, "RL Zoo"),
}


def half_interval(scores: list[float]) -> float:
    """Half the width of Student's 95% interval for the mean."""
    return student.ppf(0.975, len(scores) - 1) * stdev(scores) / math.sqrt(len(scores))


def mean_score(scores: list[float]) -> str:
    if len(scores) >= SEEDS_FOR_AN_INTERVAL:
        return f"{number(fmean(scores))} ± {number(half_interval(scores))}"
    return number(fmean(scores)) if scores else NOT_MEASURED


def opening_cells(row: Row, algo: str) -> list[str]:
    return [row.env.rpartition(":")[2], f"`{' '.join([algo, *row.flags])}`", step_count(row.steps)]


def scores_table(rows: dict[str, Row]) -> str:
    """With a column of published scores, if any row has one."""
    lines = []
    for name, row in rows.items():
        for algo in row.algos:
            scores = [run["score"] for run in SUITE.recorded(f"{name}-{algo}")]
            published = PUBLISHED.get(f"{name}-{algo}") or PUBLISHED.get(name)
            theirs = f"{number(published.score)} ({published.source})" if published else ""
            kind = "greedy" if row.greedy else "training"
            seeds = by_seed(scores, len(row.seeds_of(algo)))
            lines.append([*opening_cells(row, algo), kind, mean_score(scores), seeds, theirs])
    header = ["env", "trained with", "steps", "return", "score", "by seed", "published"]
    width = len(header) if any(line[-1] for line in lines) else len(header) - 1
    return table(header[:width], [line[:width] for line in lines])


def stopped_table() -> str:
    lines = []
    for name, row in STOPPED.items():
        runs = SUITE.recorded(f"{name}-appo")
        needed = [step_count(run["steps"]) if run["score"] >= row.stop_at else "never" for run in runs]
        lines.append([*opening_cells(row, "appo"), f"{row.stop_at:,g}", " / ".join(needed) or NOT_MEASURED])
    return table(["env", "trained with", "budget", "return to reach", "steps needed, by seed"], lines)


def all_tables() -> dict[str, str]:
    return {
        "published": scores_table(WELL_KNOWN),
        "stopped": stopped_table(),
        "defaults": scores_table(DEFAULTS),
        "replayed": scores_table(REPLAYED),
    }


def draw_curves() -> None:
    rows = WELL_KNOWN | STOPPED
    height = math.ceil(len(rows) / 4)
    figure, grid = plt.subplots(height, 4, figsize=(13, 2.7 * height), layout="constrained")
    for axes in grid.flat[len(rows) :]:
        axes.remove()
    for (name, row), axes in zip(rows.items(), grid.flat, strict=False):
        for algo in row.algos:
            for index, run in enumerate(SUITE.recorded(f"{name}-{algo}")):
                steps, returns = zip(*run["curve"], strict=True)
                axes.plot(steps, returns, color=COLOURS[algo], lw=1, label=None if index else algo)
        if name in PUBLISHED:
            axes.axhline(PUBLISHED[name].score, color="0.4", ls="--", lw=1, label="published")
        axes.set_title(" ".join([row.env, *row.flags[1:2]]), fontsize=10)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_xlim(left=0)
    grid[0, 0].legend(frameon=False)
    figure.supxlabel("steps")
    figure.supylabel("training return")
    figure.savefig(CURVES, dpi=100)
