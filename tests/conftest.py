import gc
import os
import signal
from collections import Counter

import pytest
import torch
from hypothesis import HealthCheck, settings

from tests.hub_server import stand_in_hub
from tests.running import Launcher
from tests.simulated_cuda import plugin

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
os.environ["HF_HUB_OFFLINE"] = "1"  # no test may reach the real Hub; the fixture `hub` gives a stand-in
# A shell ignores SIGINT in its background jobs, and nohup ignores SIGHUP. Runs would inherit that.
for number, handler in {signal.SIGINT: signal.default_int_handler, signal.SIGHUP: lambda *_: None}.items():
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, handler)
cases_seen = Counter()


def pytest_itemcollected(item):
    if marker := item.get_closest_marker("thorough_after"):
        cases_seen[item.function] += 1
        if cases_seen[item.function] > marker.args[0]:
            item.add_marker(pytest.mark.thorough)


def pytest_configure(config):
    plugin.register(config)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Imports make no garbage, and searching them for it takes a fifth of the collection's time."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_runtest_logfinish():
    """Frees a test's garbage. What is left is mostly imports, which later collections need not search."""
    gc.collect()
    gc.freeze()


@pytest.fixture
def simulated(request):
    """For a test marked `gpu` that asks what only the simulated device can tell."""
    if not plugin.IS_ON_SIMULATED_DEVICE:
        assert request.node.get_closest_marker("gpu"), "a test that takes `simulated` must be marked gpu"
        pytest.skip("needs the simulated device, which cannot run beside a GPU")
    from tests.simulated_cuda.inspector import Inspector

    inspector = Inspector(request.getfixturevalue("device_log"))
    yield inspector
    inspector.close()


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    """Runs, and the logs that simulators leave, go here. Compiled updates go beside it."""
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


@pytest.fixture(autouse=True, scope="session")
def own_signing_key(tmp_path_factory):
    """Keeps the tests' signatures apart from those of whoever runs them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))
        yield


@pytest.fixture
def hub(tmp_path_factory):
    """A stand-in for the Hugging Face Hub on loopback, where this process and its children are logged in."""
    with stand_in_hub(tmp_path_factory.mktemp("huggingface")) as server:
        yield server


@pytest.fixture
def launch(tmp_path):
    """Starts the installed axiomrl-run on the folder `run`, and kills what a failed test leaves."""
    launcher = Launcher(tmp_path)
    yield launcher
    launcher.kill_leftovers()
