"""Markdown tables."""

from collections.abc import Callable, Iterable
from statistics import fmean, median

from benchmarks.scores.trials import Suite


def table(header: list[str], rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(cells)} |\n" for cells in (header, ["---"] * len(header), *rows))


def number(value: float) -> str:
    return f"{value:,.{0 if abs(value) >= 200 else 1 if abs(value) >= 2 else 2}f}"


def listed(values: Iterable[float]) -> str:
    return ", ".join(map(number, values))


def scores(runs: list[dict], key: str = "greedy") -> str:
    """Their mean, and each seed's."""
    if not runs:
        return "not measured"
    return number(fmean(run[key] for run in runs)) + f" ({listed(run[key] for run in runs)})" * (
        len(runs) > 1
    )


def ranged(ratios: list[float]) -> str:
    """Their median, and their range."""
    return f"**{median(ratios):.2f}** ({min(ratios):.2f} to {max(ratios):.2f})"


def trial_table(suite: Suite, describers: dict[str, tuple[str, Callable[[list[dict]], str]]]) -> str:
    """A row for each trial, from what it is and the function that puts its recorded seeds into words."""
    rows = []
    for name, (what, describe) in describers.items():
        runs, wanted = suite.recorded(name), len(suite.trials[name].seeds)
        partly = f"; {len(runs)} of {wanted} seeds" * (len(runs) < wanted)
        rows.append([what, describe(runs) + partly if runs else "not measured"])
    return table(["trial", "result"], rows)
