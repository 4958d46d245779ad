"""Markdown tables."""


def table(header: list[str], rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(cells)} |\n" for cells in (header, ["---"] * len(header), *rows))


def number(value: float) -> str:
    return f"{value:,.{0 if abs(value) >= 200 else 1 if abs(value) >= 2 else 2}f}"
