"""Markdown tables."""

from collections.abc import Callable, Iterable
from statistics import median

from benchmarks.trials import Suite

Judged = tuple[str, bool]  # the result in words, and whether it meets the target


def table(header: list[str], rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(cells)} |\n" for cells in (header, ["---"] * len(header), *rows))


def number(value: float) -> str:
    return f"{value:,.{0 if abs(value) >= 200 else 1 if abs(value) >= 2 else 2}f}"


def listed(values: Iterable[float]) -> str:
    return ", ".join(map(number, values))


def ranged(ratios: list[float]) -> str:
    """Their median, and their range."""
    return f"**{median(ratios):.2f}** ({min(ratios):.2f} to {max(ratios):.2f})"


def judged_table(suite: Suite, judges: dict[str, tuple[str, Callable[[list[dict]], Judged]]]) -> str:
    """A row for each trial, from its target in words and the function that judges its recorded seeds."""
    rows = []
    for name, (target, judge) in judges.items():
        runs, wanted = suite.recorded(name), len(suite.trials[name].seeds)
        text, is_met = judge(runs) if runs else ("", False)
        verdict = "met" if is_met else "**missed**"
        rows.append(
            [target, text, verdict if len(runs) == wanted else f"**{len(runs)} of {wanted} seeds run**"]
        )
    return table(["target", "result", ""], rows)
