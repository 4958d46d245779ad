"""The process that waits to be the learner does what one that was started late would."""

import os
import signal
import sys
from contextlib import closing
from functools import partial
from pathlib import Path

import psutil
import pytest

from axiomrl.runtime.processes.child import MOST_DESCRIPTORS
from axiomrl.runtime.processes.standby import Spare
from axiomrl.shared.memory import Descriptor
from tests.running import wait_until


@pytest.mark.parametrize("case", ["waiting", "killed", "too many descriptors"])
@pytest.mark.thorough_after(1)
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
        if case == "killed":
            os.kill(spare.pid, signal.SIGKILL)
            wait_until(lambda: spare.exit_code)
        monkeypatch.setenv("ADDED", "2")
        monkeypatch.delenv("REMOVED")
        monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
        monkeypatch.chdir(tmp_path)
        pipes = [Descriptor(os.dup(writer.number)) for _ in range(count)]
        with closing(spare.become("learner", partial(work, *pipes))) as child:
            wait_until(lambda: child.exit_code is not None)
            assert child.exit_code == 0
    assert os.read(reader.number, 4096).decode() == repr(("2", None, tmp_path, 3, "axiomrl-learner"))
    assert (child is spare) == (case == "waiting") and spare.exit_code is not None
