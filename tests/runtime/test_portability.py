"""A run needs no more of Python, libc or the kernel than every Linux server has."""

import mmap
from pathlib import Path
from types import SimpleNamespace

import pytest

from axiomrl import linux

LIKE_CONDA = "import os\nfor name in ('memfd_create', 'pidfd_open'):\n    vars(os).pop(name, None)"


def test_a_run_trains_and_replaces_a_worker_on_a_python_like_condas(launch):
    Path("sitecustomize.py").write_text(LIKE_CONDA)
    prefix = ["env", f"PYTHONPATH={Path.cwd()}"]
    run = launch("--num-workers", 2, "--inference", "central", "--total-steps", "1e12", prefix=prefix)
    run.wait_for_progress().child("w1").kill()
    run.wait_for_output("worker 1 was ended by signal 9")
    run.wait_for_progress().interrupt()
    assert (run.summary["restarts"], run.processes()) == (1, [])


@pytest.mark.parametrize("libc", [{}, {"memfd_create": lambda *_: -1}], ids=["missing", "refused"])
def test_memory_is_shared_without_memfd(monkeypatch, libc):
    monkeypatch.setattr(linux, "_libc", SimpleNamespace(**libc))
    descriptor = linux.anonymous_memory(4)
    one, other = mmap.mmap(descriptor, 4), mmap.mmap(descriptor, 4)
    one[1] = 7
    assert list(other[:]) == [0, 7, 0, 0]
