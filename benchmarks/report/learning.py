"""The tables and curves of scores."""

import json
import math
from statistics import fmean, stdev

import matplotlib.pyplot as plt
from matplotlib.ticker import EngFormatter
from scipy.stats import t as student

from benchmarks.common import ROOT
from benchmarks.report.tables import number, table
from benchmarks.scores.learning import PUBLISHED, ROWS, result_file

CURVES = ROOT / "docs" / "learning.png"
WITH_A_SOURCE = {"cartpole", "acrobot", "lunarlander", "halfcheetah", "hopper", "walker", "halfcheetah-10m"}
WITH_A_SOURCE |= {
    "ant-10m",
    "humanoid-10m",
    "cartpole-replay",
    "acrobot-replay",
}  # whose `target` is another's score
COLOURS = {"appo": "#0072B2", "ppo": "#D55E00"}


def recorded(name: str, algo: str) -> list[dict]:
    files = (result_file(name, algo, seed) for seed in ROWS[name].seeds_of(algo))
    return [json.loads(file.read_text()) for file in files if file.exists()]


def millions(steps: float) -> str:
    return f"{steps / 1e6:.2g}M" if steps >= 1e6 else f"{steps / 1e3:.0f}k"


def half_interval(scores: list[float]) -> float:
    """Half the width of Student's 95% interval for the mean."""
    return student.ppf(0.975, len(scores) - 1) * stdev(scores) / math.sqrt(len(scores))


def learning_table(names: list[str]) -> str:
    rows = []
    for name in names:
        row = ROWS[name]
        what = " ".join(
            [
                row.env.rpartition(":")[2],
                *(f"`{each}`" for each in [" ".join(row.settings)] if each),
            ]
        )
        published = f"{row.target:,g}" + f" ({row.tie:g})" * bool(row.tie) if name in WITH_A_SOURCE else ""
        for algo in row.algos:
            runs = recorded(name, algo)
            scores = [run["score"] for run in runs]
            score = number(fmean(scores)) if scores else ""
            score += f" ± {number(half_interval(scores))}" if len(scores) >= 10 else ""
            score += f" at {millions(fmean(run['steps'] for run in runs))}" if row.within and runs else ""
            seeds = ", ".join(map(number, scores)) if len(row.seeds) > 1 else ""
            budget = f"{'within ' * row.within}{millions(row.steps)}"
            rows.append([what, algo, budget, score or "not measured", seeds, published])
    width = 6 if any(row[-1] for row in rows) else 5
    return table(
        ["env", "algo", "steps", "score", "by seed", "published"][:width], [row[:width] for row in rows]
    )


def draw_curves() -> None:
    names = [name for name in PUBLISHED if any(recorded(name, algo) for algo in ROWS[name].algos)]
    height = math.ceil(len(names) / 4)
    figure, grid = plt.subplots(height, 4, figsize=(13, 2.7 * height), layout="constrained", squeeze=False)
    for axes in grid.flat[len(names) :]:
        axes.remove()
    for name, axes in zip(names, grid.flat, strict=False):
        row = ROWS[name]
        for algo in row.algos:
            for index, run in enumerate(recorded(name, algo)):
                axes.plot(
                    *zip(*run["curve"], strict=True), color=COLOURS[algo], lw=1, label=None if index else algo
                )
        if name in WITH_A_SOURCE:
            axes.axhline(row.target, color="0.4", ls="--", lw=1, label="published")
        axes.set_title(f"{row.env} {row.preset or ' '.join(row.flags)}".strip(), fontsize=10)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_xlim(left=0)
    grid[0, 0].legend(frameon=False)
    figure.supxlabel("steps")
    figure.supylabel("return, mean of the last 100 episodes")
    figure.savefig(CURVES, dpi=100)
