import json

from benchmarks.common import RESULTS
from benchmarks.report import __main__ as report


def test_every_result_names_its_commit_and_hardware():
    results = {file: json.loads(file.read_text()) for file in RESULTS.rglob("*.json")}
    assert results
    assert [file for file, each in results.items() if not (each.get("commit") and each.get("hardware"))] == []


def test_the_docs_show_the_recorded_results():
    docs = "".join(page.read_text() for page in report.PAGES)
    stale = [name for name, table in report.all_tables().items() if f"<!-- {name} -->\n{table}<" not in docs]
    assert not stale, "run python -m benchmarks.report"
