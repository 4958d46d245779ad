from collections import Counter

import pytest
import torch
from hypothesis import HealthCheck, settings

from tests.running import Launcher

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=HealthCheck,
)
settings.load_profile("seeded")
torch.set_num_threads(1)
cases_seen = Counter()


def pytest_itemcollected(item):
    if marker := item.get_closest_marker("thorough_after"):
        cases_seen[item.function] += 1
        if cases_seen[item.function] > marker.args[0]:
            item.add_marker(pytest.mark.thorough)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    """Runs, and the logs that simulators leave, go here. Compiled updates go beside it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AXIOMRL_CACHE", f"{tmp_path}-cache")
    torch.manual_seed(0)


@pytest.fixture
def launch(tmp_path):
    """Starts the installed axiomrl-run on the folder `run`, and kills what a failed test leaves."""
    launcher = Launcher(tmp_path)
    yield launcher
    launcher.kill_leftovers()
