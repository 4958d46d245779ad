"""A run's learning curve as HTML, with no plotting library."""

from html import escape
from typing import Any

WIDTH, HEIGHT, MOST_POINTS = 480, 140, 400


def curve_html(caption: str, lines: list[dict[str, Any]]) -> str:
    """The caption, over the episode return of those lines of metrics against their steps."""
    points = [
        (line["steps"], line["episode_return"]) for line in lines if line.get("episode_return") is not None
    ]
    if not points:
        return f"<div>{escape(caption)}</div>"
    points = points[::-1][:: 1 + len(points) // MOST_POINTS][::-1]
    last, low, high = points[-1][0], min(y for _, y in points), max(y for _, y in points)
    drawn = [
        f"{WIDTH * x / (last or 1):.1f},{HEIGHT * (high - y) / (high - low or 1):.1f}" for x, y in points
    ]
    return (
        f'<div>{escape(caption)}</div><svg role="img" aria-label="Episode return against steps" '
        f'width="{WIDTH + 90}" height="{HEIGHT + 35}" viewBox="-80 -10 {WIDTH + 90} {HEIGHT + 35}" '
        'font-size="12" fill="currentColor" text-anchor="end">'
        f'<path d="M0 0V{HEIGHT}H{WIDTH}" fill="none" stroke="gray"/>'
        f'<polyline points="{drawn[0]} {" ".join(drawn)}" fill="none" stroke="#0072B2" stroke-width="2" '
        f'stroke-linecap="round"/><text x="-6" y="4">{high:,.4g}</text>'
        f'<text x="-6" y="{HEIGHT}">{low:,.4g}</text>'
        f'<text x="{WIDTH}" y="{HEIGHT + 18}">{last:,} steps</text></svg>'
    )
