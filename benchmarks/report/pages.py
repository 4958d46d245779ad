"""Where the tables stand: in a page, between `<!-- NAME -->` and `<!-- end -->`."""

import re

from benchmarks.common import ROOT
from benchmarks.report import engine, learning, peers, trials

PAGES = [ROOT / "README.md", ROOT / "docs/benchmarks.md", ROOT / "docs/scores.md"]
MARKED = re.compile(r"(?s)<!-- ([\w-]+) -->\n.*?<!-- end -->")


def all_tables() -> dict[str, str]:
    """By the name that marks each table's place."""
    return peers.all_tables() | engine.all_tables() | learning.all_tables() | trials.all_tables()


def with_tables(text: str, tables: dict[str, str]) -> str:
    # The blank lines let every Markdown renderer see a table.
    return MARKED.sub(lambda found: f"<!-- {found[1]} -->\n\n{tables[found[1]]}\n<!-- end -->", text)
