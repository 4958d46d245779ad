"""The commands that make or read many runs."""

import json as json_format
from itertools import groupby
from pathlib import Path
from typing import Annotated, Literal

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text
from tyro.conf import arg

from axiomrl.cli.flags import NoCode
from axiomrl.config.extras import load_feature
from axiomrl.config.settings import Config
from axiomrl.errors import printable

Runs = Annotated[tuple[Path, ...], arg(help="Runs, or folders of runs.")]
Metric = Annotated[str, arg(help="A key of metrics.jsonl, eval_return, or eval/KEY for evaluations.jsonl.")]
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
    _print_table(["trial", spec.metric, "settings"], rows)
    print(f"The best settings are in {Path(spec.dir) / 'best.yaml'}.")


def plot_runs(
    runs: Runs,
    /,
    output: Path,
    x: Literal["steps", "time"] = "steps",
    metric: Metric = "episode_return",
    no_code: IgnoredNoCode = False,
    labels: tuple[str, ...] = (),
    smooth: int = 1,
    band: Literal["ci", "std", "range", "none"] = "ci",
) -> None:
    """Draws learning curves. The seeds of each arm become one line with a band.

    Args:
        output: A .png, .pdf or .svg picture, or a .csv file of the lines' numbers.
        x: The horizontal axis: env steps, or training time.
        labels: A name for each of the runs or folders.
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
) -> None:
    """Prints each setting's interquartile mean, with its 95% interval, in a table for each env.

    Args:
        steps: Where to take the scores: by default as far as all runs of an env have come.
        normalize: Pool the envs, each scaled from 0 for its worst run to 1 for its best.
        json: Print one JSON object.
    """
    from axiomrl.experiment.analysis.curves import read_curves

    step = Config(total_steps=steps).total_steps if steps else None
    result = load_feature("compare")(read_curves(runs, metric), step, normalize)
    if json:
        print(json_format.dumps({"metric": metric} | result))
        return
    for env, own in groupby(result["settings"], lambda row: row["env"]):
        for name in [env] if env else result["steps"]:
            print(printable(f"{name.rpartition(':')[2]}: {metric} at step {result['steps'][name]:,}."))
        rows = []
        for row in own:
            interval = "" if row["low"] is None else f"{_number(row['low'])} to {_number(row['high'])}"
            rows.append([row["setting"], str(row["runs"]), _number(row["iqm"]), interval])
        _print_table(["setting", "runs", "interquartile mean", "95% interval"], rows)


def _print_table(header: list[str], rows: list[list[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD)
    for name in header:
        table.add_column(Text(printable(name)), overflow="fold")
    for row in rows:
        table.add_row(
            *map(Text, map(printable, row))
        )  # as Text, so that brackets in a setting are not markup
    Console().print(table)


def _param(value: object) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
