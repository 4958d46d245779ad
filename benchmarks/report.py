"""Rewrites the tables in docs/benchmarks.md, and the learning curves, from benchmarks/results.

python -m benchmarks.report
"""

import json
import math
import re
from statistics import fmean, median

import matplotlib.pyplot as plt
from matplotlib.ticker import EngFormatter

from benchmarks.common import RESULTS, ROOT
from benchmarks.learning import PUBLISHED, ROWS, Row, result_file

PAGE, CURVES = ROOT / "docs" / "benchmarks.md", ROOT / "docs" / "learning.png"
COLOURS = {"appo": "#0072B2", "ppo": "#D55E00"}


def recorded(name: str, algo: str) -> list[dict]:
    files = (result_file(name, algo, seed) for seed in ROWS[name].seeds)
    return [json.loads(file.read_text()) for file in files if file.exists()]


def table(header: list[str], rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(cells)} |\n" for cells in (header, ["---"] * len(header), *rows))


def number(value: float) -> str:
    return f"{value:,.{0 if abs(value) >= 200 else 1 if abs(value) >= 2 else 2}f}"


def millions(steps: float) -> str:
    return f"{steps / 1e6:.2g}M" if steps >= 1e6 else f"{steps / 1e3:.0f}k"


def verdict(row: Row, scores: list[float]) -> str:
    if len(scores) < len(row.seeds):
        return f"**{len(scores)} of {len(row.seeds)} seeds run**"
    mean = fmean(scores)
    if row.ceiling or mean >= row.target:
        return "met" if row.ceiling == (mean < row.target) else "**missed**"
    return "tie" if mean >= row.target - row.tie else "**missed**"


def learning_table(names: list[str]) -> str:
    rows = []
    for name in names:
        row = ROWS[name]
        what = " ".join(
            [
                row.env.removeprefix("tests.probes:"),
                *(f"`{each}`" for each in [" ".join(row.settings)] if each),
            ]
        )
        target = f"{'under ' * row.ceiling}{row.target:,g}" + (f" ({row.tie:g})" if row.tie else "")
        for algo in row.algos:
            runs = recorded(name, algo)
            scores = [run["score"] for run in runs]
            score = number(fmean(scores)) if scores else ""
            score += f" at {millions(fmean(run['steps'] for run in runs))}" if row.within and runs else ""
            seeds = ", ".join(map(number, scores)) if len(row.seeds) > 1 else ""
            budget = f"{'within ' * row.within}{millions(row.steps)}"
            rows.append([what, algo, budget, target, score, seeds, verdict(row, scores)])
    return table(["env", "algo", "steps", "target", "score", "by seed", ""], rows)


def speed_table() -> str:
    rows = []
    for file in sorted((RESULTS / "speed").glob("*.json"), reverse=True):
        result = json.loads(file.read_text())
        for trainer, runs in result["runs"].items():
            middle = {key: median(run[key] for run in runs) for key in runs[0]}
            rates = [run["steps_per_second"] for run in runs]
            rows.append(
                [
                    file.stem,
                    {"axiomrl": "AxiomRL", "sf": "Sample Factory"}[trainer],
                    f"{middle['steps_per_second']:,.0f} ({min(rates):,} to {max(rates):,})",
                    f"**{result['ratio']}**" if trainer == "axiomrl" else "1",
                    f"{middle['first_update_seconds']} s" if "first_update_seconds" in middle else "",
                    f"{middle['memory_gb']:.2f} GB" if "memory_gb" in middle else "",
                ]
            )
    return table(["contest", "trainer", "steps a second", "ratio", "first update", "memory"], rows)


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
        axes.axhline(row.target, color="0.4", ls="--", lw=1, label="target")
        axes.set_title(f"{row.env} {row.preset}".strip(), fontsize=10)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_xlim(left=0)
    grid[0, 0].legend(frameon=False)
    figure.supxlabel("steps")
    figure.supylabel("return, mean of the last 100 episodes")
    figure.savefig(CURVES, dpi=100)


def main() -> None:
    tables = {
        "speed": speed_table(),
        "published": learning_table(list(PUBLISHED)),
        "defaults": learning_table([name for name in ROWS if name not in PUBLISHED]),
    }
    text = PAGE.read_text()
    for name, content in tables.items():
        text = re.sub(rf"(?s)(<!-- {name} -->\n).*?(<!-- end -->)", rf"\g<1>{content}\g<2>", text, count=1)
    PAGE.write_text(text)
    draw_curves()


if __name__ == "__main__":
    main()
