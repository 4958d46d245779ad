"""Runs' numbers as rows, which `pandas.DataFrame` takes, and as CSV files."""

import csv
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from axiomrl.experiment.analysis.curves import describe_runs, find_runs
from axiomrl.storage.folder import RunFolder, read_lines, replacing

Rows = list[dict[str, Any]]
Where = str | os.PathLike[str]
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def read_metrics(runs: Where | Iterable[Where], evaluations: bool = False) -> Rows:
    """The lines of metrics.jsonl, or of evaluations.jsonl, of runs or of folders of runs, as one table.

    Each row also has its `run`, `label`, `env` and `seed`, and `config/NAME` for the settings that differ.
    """
    return [
        columns | line
        for run, columns in describe_runs(find_runs(as_paths(runs))).items()
        for line in read_lines(RunFolder(run).evaluations if evaluations else RunFolder(run).metrics)
    ]


def as_paths(runs: Where | Iterable[Where]) -> list[Path]:
    return [Path(run) for run in ([runs] if isinstance(runs, str | os.PathLike) else runs)]


def write_csv(file: Where, rows: Rows) -> None:
    """Writes a table whole. Text that a spreadsheet would take for a formula gets a ' before it."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    with (
        replacing(Path(file)) as draft,
        draft.open("w", newline="", encoding="utf-8", errors="backslashreplace") as stream,
    ):
        lines: list[list[Any]] = [names, *([row.get(name) for name in names] for row in rows)]
        csv.writer(stream).writerows([_as_text(cell) for cell in line] for line in lines)


def _as_text(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) else cell
