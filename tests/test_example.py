"""The example project, run as its docstring says."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import axiomrl
from tests.running import ROOT


@pytest.mark.thorough
def test_the_whole_project_runs_and_learns():
    shutil.copytree(ROOT / "examples/coins", ".", dirs_exist_ok=True, ignore=shutil.ignore_patterns("runs"))
    done = subprocess.run([sys.executable, "project.py"], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert float(re.search(r"Level reached: (.*)", done.stdout)[1]) == 6
    assert int(re.search(r"12 coins: (\d+)%", done.stdout)[1]) > 70
    assert "to the right: [0]" in done.stdout and Path("ablations.png").exists()
    success = {"MLP": [], "Deep Sets": []}
    for row in axiomrl.read_metrics("runs/ablations", evaluations=True):
        success[row["label"]].append(row["info/success"])
    assert min(success["Deep Sets"]) > max(success["MLP"]) + 0.2
