"""The process that waits to be the learner does what one that was started late would."""

import os
import sys
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from axiomrl.runtime.processes.spare import Spare
from axiomrl.runtime.processes.spawn import MOST_DESCRIPTORS
from axiomrl.shared.memory import Descriptor


@pytest.mark.parametrize("case", ["waiting", "killed", "too many descriptors"])
def test_its_work_sees_what_the_runner_has_changed_since(case, tmp_path, monkeypatch):
    def work(*pipes):
        import added_late

        seen = os.getenv("ADDED"), os.getenv("REMOVED"), Path.cwd(), added_late.VALUE, psutil.Process().name()
        os.write(pipes[-1].number, repr(seen).encode())
        os._exit(0)

    (tmp_path / "added_late.py").write_text("VALUE = 3")
    monkeypatch.setenv("REMOVED", "1")
    reader, writer = map(Descriptor, os.pipe())
    count = MOST_DESCRIPTORS if case == "too many descriptors" else 1
    with closing(Spare()) as spare:
        waiting = spare._child
        if case == "killed":
            waiting.kill()
        monkeypatch.setenv("ADDED", "2")
        monkeypatch.delenv("REMOVED")
        monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
        monkeypatch.chdir(tmp_path)
        child = spare.become("learner", work, tuple(Descriptor(os.dup(writer.number)) for _ in range(count)))
        assert child.process.wait(60) == 0
    assert os.read(reader.number, 4096).decode() == repr(("2", None, tmp_path, 3, "axiomrl-learner"))
    assert (child is waiting) == (case == "waiting") and waiting.has_ended
