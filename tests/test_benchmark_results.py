"""The manual shows what the benchmarks recorded, and the benchmarks time what the manual says."""

import json

import pytest

from axiomrl.cli.flags import as_flags, parse_flags
from axiomrl.experiment.preparing.merging import for_new_run
from benchmarks.common import RESULTS
from benchmarks.report.pages import MARKED, PAGES, all_tables, with_tables
from benchmarks.report.tables import Ratio
from benchmarks.speed.workloads import WORKLOADS, settings_for


def test_every_result_names_its_commit_and_hardware():
    results = {file: json.loads(file.read_text()) for file in RESULTS.rglob("*.json")}
    assert results
    assert [file for file, each in results.items() if not (each.get("commit") and each.get("hardware"))] == []


def test_the_readme_and_the_docs_show_each_recorded_table_once():
    tables = all_tables()
    text = "".join(page.read_text() for page in PAGES)
    assert sorted(MARKED.findall(text)) == sorted(tables)
    assert text == with_tables(text, tables), "run python -m benchmarks.report"


@pytest.mark.parametrize(
    ("ours", "theirs", "shown"),
    [
        ([290, 296, 310], [100, 90, 110], "3.0"),
        ([3006], [100], "30"),
        ([19, 20, 26], [100, 100, 100], "0.20"),
        ([150, 150, 99], [100, 100, 100], "a tie"),
        ([50, 50, 100], [100, 100, 100], "a tie"),
    ],
)
def test_a_ratio_has_two_digits_and_is_a_tie_unless_one_side_wins_every_round(ours, theirs, shown):
    assert str(Ratio(ours, theirs)) == shown


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_timed_run_is_placed_automatically_and_no_preset_adds_work_that_the_peers_lack(name):
    asked = parse_flags(as_flags(settings_for(WORKLOADS[name])))
    assert not asked.given().keys() & {"num_workers", "inference", "learner_threads", "serial", "compile"}
    config = for_new_run(asked, {})
    assert (config.layer_norm, config.recompute_every, config.optimizer) == (False, None, "adam")
