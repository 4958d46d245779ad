"""Fingerprints of the user's objects, and a run's record of its code."""

import json
import os
import subprocess
import sys
from pathlib import Path

from axiomrl.storage.folder import RunFolder
from axiomrl.usercode.snapshot import RunCode

PROGRAM = """
from axiomrl.usercode.fingerprints import describe_code
from axiomrl.usercode.objects import path_of

class Maze:
    def step(self, move):
        return move in {"up", "down", "left", "right"}

seed = %d
arms = [Maze, lambda: Maze(1, seed), lambda: Maze(2, seed)]
for arm in arms:
    print(describe_code({"env": [path_of(arm)]}, [])["code"])
"""


def test_an_arm_keeps_its_mark_across_processes_seeds_and_lines():
    def marks(seed):
        command = [sys.executable, "-c", "\n" * seed + PROGRAM % seed]
        return subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": str(seed)}).splitlines()

    assert marks(1) == (second := marks(2)) and len(set(second)) == 3


def test_provenance_has_a_line_for_each_start_that_differs():
    for size in (1, 1, 22, 1):
        Path("mine.py").write_text(f"SIZE = {size}")
        code = RunCode({"env": [str(Path("mine.py").resolve())]})
        RunFolder("run").keep_code(snapshot := code.snapshot(), code.provenance(snapshot, {}))
    copies = [
        json.loads(line)["code"][0]["copy"] for line in Path("run/provenance.jsonl").read_text().splitlines()
    ]
    kept = [Path("run/code", copy, "mine.py").read_text() for copy in copies]
    assert kept == ["SIZE = 1", "SIZE = 22", "SIZE = 1"]
