"""The commands that make or read many runs."""

import json as json_format
import logging
from pathlib import Path
from typing import Literal

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from axiomrl.cli.flags import NoCode
from axiomrl.config.extras import load_feature
from axiomrl.config.settings import Config

log = logging.getLogger(__name__)


def run_sweep(file: Path, /) -> int:
    """Runs a grid or a search over settings and seeds, and writes the best config. The same command resumes.

    Args:
        file: The sweep, in YAML or JSON.
    """
    from axiomrl.experiment.sweeps.spec import read_spec
    from axiomrl.experiment.sweeps.sweep import sweep

    spec = read_spec(file)
    trials = sweep(spec)
    rows = [
        [
            str(trial.number),
            trial.state if trial.score is None else _number(trial.score),
            ", ".join(
                f"{name}={value:.3g}" if isinstance(value, float) else f"{name}={value}"
                for name, value in trial.params.items()
            ),
        ]
        for trial in trials
    ]
    _print_table(["trial", spec.metric, "settings"], rows)
    print(f"The best settings are in {Path(spec.dir) / 'best.yaml'}.")
    return 0


def plot_runs(
    runs: tuple[Path, ...],
    /,
    output: Path,
    x: Literal["steps", "time"] = "steps",
    metric: str = "episode_return",
    no_code: NoCode = False,
    labels: tuple[str, ...] = (),
    smooth: int = 1,
    band: Literal["ci", "std", "range", "none"] = "ci",
) -> int:
    """Draws learning curves, with the seeds of one setting as their mean and a band.

    Args:
        runs: Runs, or folders of runs.
        output: A .png, .pdf or .svg picture, or a .csv file of the lines' numbers.
        x: What to draw against.
        metric: A key of metrics.jsonl, eval_return, or eval/KEY for a key of evaluations.jsonl.
        no_code: Changes nothing, since this never runs a run's code.
        labels: A name for each of the runs or folders.
        smooth: How many points of a run to average.
        band: The mean's 95% confidence interval, the seeds' standard deviation, or their range.
    """
    from axiomrl.experiment.analysis.plotting import plot

    plot(runs, output, metric=metric, x=x, labels=labels, smooth=smooth, band=band)
    print(f"Wrote {output}.")
    return 0


def compare_runs(
    runs: tuple[Path, ...],
    /,
    metric: str = "episode_return",
    steps: str = "",
    normalize: bool = False,
    json: bool = False,
    no_code: NoCode = False,
) -> int:
    """Prints each setting's interquartile mean, with its 95% stratified bootstrap interval.

    Args:
        runs: Runs, or folders of runs.
        metric: A key of metrics.jsonl, eval_return, or eval/KEY for a key of evaluations.jsonl.
        steps: Where to take the scores: by default as far as all runs of an env have come.
        normalize: Scale each env's scores, from 0 for its worst run to 1 for its best.
        json: Print one JSON object.
        no_code: Changes nothing, since this never runs a run's code.
    """
    from axiomrl.experiment.analysis.curves import read_curves

    curves = read_curves(runs, metric)
    result = load_feature("compare")(
        curves, Config(total_steps=steps).total_steps if steps else None, normalize
    )
    if len(result["steps"]) > 1 and not normalize:
        log.warning("Scores of several envs are pooled as they are. Add --normalize if their scales differ.")
    if json:
        print(json_format.dumps({"metric": metric} | result))
        return 0
    rows = [
        [
            row["setting"],
            str(row["runs"]),
            _number(row["iqm"]),
            "" if row["low"] is None else f"{_number(row['low'])} to {_number(row['high'])}",
        ]
        for row in result["settings"]
    ]
    _print_table(["setting", "runs", "interquartile mean", "95% interval"], rows)
    for env, at in result["steps"].items():
        print(f"{env.rpartition(':')[2]}: {metric} at step {at:,}.")
    return 0


def _print_table(header: list[str], rows: list[list[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD)
    for name in header:
        table.add_column(Text(name), overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))  # as Text, so that brackets in a setting are not markup
    Console().print(table)


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
