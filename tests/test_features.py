"""docs/features.md says truly which pairs are refused."""

import re

import pytest
from gymnasium import spaces

from axiomrl.algorithms import find_algorithm
from axiomrl.cli.flags import parse_flags
from axiomrl.config.settings import Config
from axiomrl.config.types import BUILT_IN_ALGORITHMS
from axiomrl.envs.layout import Layout
from axiomrl.envs.roster import Roster
from axiomrl.errors import SettingsError
from axiomrl.experiment.combinations import check_combination, check_settings
from tests.running import ROOT

LINES = re.findall(r"(?m)^\|(.*)\|$", (ROOT / "docs/features.md").read_text())
HEADER, *ROWS = [
    [cell.strip(" `") for cell in line.split("|")]
    for line in LINES
    if line.count("|") > 2 and "---" not in line
]


def is_accepted(algo, feature):
    algorithm = find_algorithm(algo)
    continuous = feature == "Box actions" or (algo in ("sac", "td3", "iql") and feature != "Discrete actions")
    many = feature in ("many agents", "--self-play") or (algo == "mappo" and feature != "one agent")
    layout = Layout.of(
        spaces.Box(0, 1, (1,)), spaces.Box(0, 1, (1,)) if continuous else spaces.Discrete(2), {}
    )
    given = parse_flags(feature.split()).given() if feature.startswith("--") else {}
    dataset = "some-v0" if algorithm.learns_from == "dataset" else None
    config = Config(algo=algo, dataset=dataset, **algorithm.requires | given)
    try:
        check_settings(config, algorithm)
        check_combination(
            config, algorithm, Roster.of({"a": layout, "b": layout}, {}) if many else Roster.single(layout)
        )
    except SettingsError:
        return False
    return True


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row[0])
def test_the_table_is_true(row):
    assert HEADER[1:] and set(HEADER[1:]) == set(BUILT_IN_ALGORITHMS)
    assert ["yes" if is_accepted(algo, row[0]) else "no" for algo in HEADER[1:]] == row[1:]
