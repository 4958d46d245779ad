"""Markdown tables, and how the numbers in them are written."""

import math
from dataclasses import dataclass
from statistics import median

NOT_MEASURED = "not measured"


def table(header: list[str], rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(cells)} |\n" for cells in (header, ["---"] * len(header), *rows))


def number(value: float) -> str:
    decimals = 0 if abs(value) >= 200 else 1 if abs(value) >= 2 else 2
    return f"{value:,.{decimals}f}"


def two_digits(value: float) -> str:
    """A positive number, rounded to two significant digits."""
    rounded = float(f"{value:.2g}")
    return f"{rounded:.{max(0, 1 - math.floor(math.log10(rounded)))}f}"


def step_count(steps: float) -> str:
    return f"{steps / 1e6:.3g}M" if steps >= 999_500 else f"{steps / 1e3:.0f}k"


def by_seed(values: list[float], wanted: int) -> str:
    """Each seed's value, and a note if there is only one seed or if some are missing."""
    if len(values) == wanted == 1:
        return "one seed"
    listed = " / ".join("never" if math.isinf(value) else number(value) for value in values)
    return f"{listed} ({len(values)} of {wanted} seeds)" if 0 < len(values) < wanted else listed


@dataclass(frozen=True)
class Ratio:
    """The ratio of two medians, from runs that were made in turn. Each list has one value for each round."""

    numerators: list[float]
    denominators: list[float]

    @property
    def by_round(self) -> list[float]:
        return [above / below for above, below in zip(self.numerators, self.denominators, strict=True)]

    @property
    def is_tie(self) -> bool:
        """A difference is within the noise unless the same side wins every round."""
        return min(self.by_round) <= 1 <= max(self.by_round)

    def __str__(self) -> str:
        return "a tie" if self.is_tie else two_digits(median(self.numerators) / median(self.denominators))

    def with_range(self) -> str:
        return f"**{self}** ({two_digits(min(self.by_round))} to {two_digits(max(self.by_round))})"
