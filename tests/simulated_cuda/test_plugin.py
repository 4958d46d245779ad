"""The device is built once, is skipped with a reason where it cannot be, and its findings fail a test."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from benchmarks.common import python_path
from tests.simulated_cuda import build

TESTS = """
import os, subprocess, sys
import pytest, torch

SWALLOWS = '''
import torch
try:
    torch.ones(2, device="cuda") + torch.ones(2)
except RuntimeError:
    pass
'''

@pytest.mark.gpu
def test_swallows():
    subprocess.run([sys.executable, "-c", SWALLOWS], check=True)

@pytest.mark.gpu
def test_crashes():
    os._exit(3)

@pytest.mark.gpu
def test_sound():
    assert torch.ones(2, device="cuda").sum().item() == 2

def test_unmarked():
    assert not torch.cuda.is_available()
"""


def run_pytest(**variables):
    Path("pytest.ini").write_text("[pytest]\nmarkers = gpu\n")
    Path("conftest.py").write_text("from tests.simulated_cuda.plugin import register as pytest_configure\n")
    Path("test_inner.py").write_text(TESTS)
    environment = os.environ | {"PYTHONPATH": python_path()} | variables
    command = [sys.executable, "-m", "pytest", "-v", "--basetemp=scratch"]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False).stdout


@pytest.mark.thorough
@pytest.mark.skipif(bool(build.why_unavailable()), reason=build.why_unavailable())
def test_a_finding_that_a_child_process_swallows_fails_its_test_and_so_does_a_crash():
    printed = run_pytest()
    assert "test_swallows FAILED" in printed and "on the same device, in aten::add" in printed, printed
    assert "test_crashes FAILED" in printed and "ended with code 3" in printed, printed
    assert "test_sound PASSED" in printed and "test_unmarked PASSED" in printed, printed


@pytest.mark.thorough
@pytest.mark.skipif(bool(build.why_unavailable()), reason=build.why_unavailable())
def test_without_a_compiler_the_tests_are_skipped_and_the_summary_says_why():
    printed = run_pytest(CXX="no-such-compiler")
    assert "1 passed, 3 skipped" in printed and "there is no no-such-compiler" in printed, printed


@pytest.mark.parametrize(("version", "cuda"), [("2.6.0+cpu", None), (torch.__version__, "13.0")])
def test_another_version_or_a_cuda_build_of_torch_is_a_reason_to_skip(monkeypatch, version, cuda):
    monkeypatch.setattr(torch, "__version__", version)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    assert "needs the CPU build of torch" in build.why_unavailable()


def test_it_is_compiled_once_however_many_want_it_and_again_for_another_torch(monkeypatch, tmp_path):
    compiled = []
    monkeypatch.setattr(build, "_compile_into", compiled.append)
    with ThreadPoolExecutor(8) as threads:
        folders = set(threads.map(build.built, [tmp_path / "cache"] * 8))
    assert len(folders) == len(compiled) == 1
    monkeypatch.setattr(torch, "__version__", "another")
    assert build.built(tmp_path / "cache") not in folders and len(compiled) == 2


def test_a_build_that_failed_is_not_taken_for_a_whole_one(monkeypatch, tmp_path):
    monkeypatch.setenv("CXX", "false")
    for _ in range(2):
        with pytest.raises(RuntimeError, match="did not compile"):
            build.built(tmp_path / "cache")
