"""The commands that make or read many runs."""

import json as json_format
from collections.abc import Callable
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any, Literal

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text
from tyro.conf import arg

from axiomrl.cli.flags import NoCode
from axiomrl.errors import printable

Runs = Annotated[tuple[Path, ...], arg(help="Runs, folders of runs, or hf://NAME.")]
Metric = Annotated[str, arg(help="A key of metrics.jsonl, eval_return, or eval/KEY for evaluations.jsonl.")]
Labels = Annotated[tuple[str, ...], arg(help="A name for each of the runs or folders.")]
IgnoredNoCode = Annotated[NoCode, arg(help="Has no effect, since this command never runs a run's code.")]


def run_sweep(file: Path, /) -> None:
    """Runs or resumes a grid or a search over settings and seeds, and writes the best settings.

    Args:
        file: A YAML or JSON file that describes the sweep.
    """
    from axiomrl.experiment.sweeps.spec import read_spec
    from axiomrl.experiment.sweeps.sweep import sweep

    spec = read_spec(file)
    rows = []
    for trial in sweep(spec, file):
        outcome = trial.state if trial.score is None else _number(trial.score)
        params = (f"{name}={_param(value)}" for name, value in trial.params.items())
        rows.append([str(trial.number), outcome, ", ".join(params)])
    _print_table(["trial", spec.metric, "settings"], rows, folded=2)
    print(f"The best settings are in {Path(spec.dir) / 'best.yaml'}.")


def plot_runs(
    runs: Runs,
    /,
    output: Path,
    x: Literal["steps", "time"] = "steps",
    metric: Metric = "episode_return",
    no_code: IgnoredNoCode = False,
    labels: Labels = (),
    smooth: int = 1,
    band: Literal["ci", "std", "range", "none"] = "ci",
) -> None:
    """Draws learning curves. The seeds of each arm become one line with a band.

    Args:
        output: A .png, .pdf or .svg picture, or a .csv file of the lines' numbers.
        x: The horizontal axis: env steps, or training time.
        smooth: Average each point of a run over this many of the latest points.
        band: What the band shows: the mean's 95% confidence interval, the seeds' standard deviation, or
            their range.
    """
    from axiomrl.experiment.analysis.plotting import plot

    plot(runs, output, metric=metric, x=x, labels=labels, smooth=smooth, band=band)
    print(f"Wrote {output}.")


def compare_runs(
    runs: Runs,
    /,
    metric: Metric = "episode_return",
    steps: str = "",
    normalize: bool = False,
    json: bool = False,
    no_code: IgnoredNoCode = False,
    baseline: str = "",
    minimize: bool = False,
    labels: Labels = (),
    output: Path | None = None,
) -> None:
    """Prints each arm's score, the differences between arms and the probabilities of improvement.

    Args:
        steps: The step at which to score the runs. By default it is the last that all runs of an env reached.
        normalize: Pool the envs, each scaled from 0 for its worst run to 1 for its best.
        json: Print the result as one JSON object.
        baseline: The arm to compare the others with, as its name or as a folder of its runs. By default the
            best arm is compared with each of the others.
        minimize: Lower values of the metric are better.
        output: Also draw the result into this .png, .pdf or .svg file, or write the comparisons as .csv.
    """
    from axiomrl.experiment.analysis.comparing import compare
    from axiomrl.experiment.analysis.curves import env_titles

    result = compare(
        runs, output, metric=metric, steps=steps, normalize=normalize, baseline=baseline, minimize=minimize,
        labels=labels,
    )  # fmt: skip
    if json:
        print(json_format.dumps(result))
        return
    titles = env_titles(result["steps"])
    for env, arms in groupby(result["settings"], lambda row: row["env"]):
        for name in [env] if env else result["steps"]:
            print(printable(f"{titles[name]}: {metric} at step {result['steps'][name]:,}."))
        rows = [[row["setting"], str(row["runs"]), _number(row["iqm"]), _interval(row)] for row in arms]
        _print_table(["setting", "runs", "interquartile mean", "95% interval"], rows)
        if pairs := [_comparison(row) for row in result["comparisons"] if row["env"] == env]:
            _print_table(
                ["comparison", "difference", "95% interval", "P(improvement)", "95% interval"], pairs
            )
    if any(row["low"] is None for row in result["settings"]):
        print("An interval needs at least two seeds of an arm on each env.")
    if output:
        print(f"Wrote {output}.")


def _comparison(row: dict[str, Any]) -> list[str]:
    difference = ["+" * (row["difference"] > 0) + _number(row["difference"]), _interval(row, "difference_")]
    probability = [f"{row['probability']:.2f}", _interval(row, "probability_", "{:.2f}".format)]
    return [f"{row['setting']} vs {row['baseline']}", *difference, *probability]


def _print_table(header: list[str], rows: list[list[str]], folded: int = 0) -> None:
    """Where the terminal is too narrow, only the column numbered `folded` takes several lines."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for number, name in enumerate(header):
        table.add_column(Text(printable(name)), overflow="fold", no_wrap=number != folded)
    for row in rows:
        table.add_row(
            *map(Text, map(printable, row))
        )  # as Text, so that brackets in a setting are not markup
    Console().print(table)


def _param(value: object) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def _interval(row: dict[str, Any], prefix: str = "", spelled: Callable[[float], str] = _number) -> str:
    low, high = row[f"{prefix}low"], row[f"{prefix}high"]
    return "" if low is None else f"{spelled(low)} to {spelled(high)}"
