"""Rewrites the tables and pictures of the README and the manual from benchmarks/results.

python -m benchmarks.report
"""

from benchmarks.report import learning, peers
from benchmarks.report.pages import PAGES, all_tables, with_tables


def main() -> None:
    tables = all_tables()
    for page in PAGES:
        page.write_text(with_tables(page.read_text(), tables))
    peers.draw_chart()
    learning.draw_curves()


if __name__ == "__main__":
    main()
