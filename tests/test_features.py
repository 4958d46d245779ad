"""docs/features.md is true: each pair trains, or is refused by name before a run is written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import axiomrl
from axiomrl.cli.flags import parse_flags
from axiomrl.config.types import BUILT_IN_ALGORITHMS
from benchmarks.common import python_path
from tests.crossing import KEYS, TUPLES, attempt, settings_for
from tests.running import ROOT, isolated

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")
LINES = re.findall(r"(?m)^\|(?!---)(.*)\|$", (ROOT / "docs/features.md").read_text().replace("`", ""))
TABLES = [[cell.strip() for cell in line.split("|")] for line in LINES]
(_, *ALGORITHMS), *ROWS = [row for row in TABLES if len(row) > 2]
_, *CLASHES = [row for row in TABLES if len(row) == 2]
# These take seconds each. Other tests cover them for an algorithm or two.
SLOW = ("--deterministic", "export to .pt2", "export to .onnx", "--learners 2", "--ray local", KEYS, TUPLES)
SLOW += ("--head FILE:CLASS", "--last-action", "--rnn transformer", "--rnn FILE:CLASS", "--tasks")
SLOW += ("--imitate DATASET", "--symmetry FILE:FUNCTION")


def cells(answer):
    return [
        (algo, row[0])
        for row in ROWS
        for algo, cell in zip(ALGORITHMS, row[1:], strict=True)
        if cell == answer
    ]


FLAGS_OF_APPO = {feature for algo, feature in cells("yes") if algo == "appo" and feature.startswith("--")}


def is_slow(algo, feature):
    """Every commit tries each feature with every fourth algorithm, and each row starts at another one."""
    row = [own[0] for own in ROWS].index(feature)
    return feature in SLOW or (row + ALGORITHMS.index(algo)) % 4 != 0


def train_pair(algo, feature, device):
    if feature == "--ray local":
        command = isolated(sys.executable, "-m", "tests.crossing", algo, feature, device)
        subprocess.run(command, env=os.environ | {"PYTHONPATH": python_path()}, check=True)
    else:
        attempt(algo, feature, device)


@pytest.fixture(autouse=True)
def own_datasets(monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("datasets").absolute()))


def test_every_algorithm_has_an_answer_for_every_feature():
    assert sorted(ALGORITHMS) == BUILT_IN_ALGORITHMS
    assert len(cells("yes") + cells("no")) == len(ALGORITHMS) * len(ROWS)


@pytest.mark.parametrize(
    ("algo", "feature"),
    [pytest.param(*cell, marks=[pytest.mark.thorough] * is_slow(*cell)) for cell in cells("yes")],
)
def test_a_pair_marked_yes_trains(algo, feature):
    train_pair(algo, feature, "cpu")


@pytest.mark.gpu
@pytest.mark.thorough
@pytest.mark.parametrize(("algo", "feature"), [cell for cell in cells("yes") if cell[1] != "--deterministic"])
def test_a_pair_marked_yes_trains_on_a_gpu(algo, feature):
    if feature == "--learners 2" and torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    train_pair(algo, feature, "cuda")


@pytest.mark.thorough
@pytest.mark.parametrize("feature", sorted(FLAGS_OF_APPO - {"--serial", "--ray local"}))
def test_a_feature_trains_where_a_run_chooses_its_own_placement(feature):
    """Such a run first times its env and its network, which the serial pairs never do."""
    settings = settings_for("appo", feature) | {"serial": False, "num_workers": None}
    run = axiomrl.train(**settings, run_dir="run")
    assert (run.status, run.restarts) == ("finished", 0) and run.gradient_steps > 0


@pytest.mark.parametrize(("algo", "feature"), cells("no"))
def test_a_pair_marked_no_is_refused_by_name(algo, feature):
    settings = settings_for(algo, feature)
    with pytest.raises(
        axiomrl.SettingsError, match=f"--algo {algo}|^(--tasks and )?--dataset|^--imitate holds"
    ):
        axiomrl.train(**settings, run_dir="run")
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("one", "other"), [(one, each) for one, others in CLASHES for each in others.split(", ")]
)
def test_features_that_clash_are_refused_by_name(one, other):
    given = parse_flags(f"{one} {other}".split()).given()
    with pytest.raises(axiomrl.SettingsError) as refusal:
        axiomrl.train(**settings_for("appo", "many agents") | {"serial": False} | given, run_dir="run")
    assert one.split()[0] in str(refusal.value) and other.split()[0] in str(refusal.value)
