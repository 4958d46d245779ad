"""Runs the tests marked `gpu`: on a GPU if there is one, else on the simulated device, else not at all.

The device must be loaded before torch is, and it changes what `--device auto` means. So a pytest process
does not load it, but hands each such test to a second pytest process that has. That one is started once.
"""

import gc
import os
import subprocess
import sys
from multiprocessing.connection import Connection, Pipe

import pytest
import torch
from _pytest.runner import runtestprotocol

from tests.simulated_cuda import build, log

CONNECTION = "SIMULATED_CUDA_CONNECTION"  # the descriptor on which the second process gets its tests
IS_ON_SIMULATED_DEVICE = "SIMULATED_CUDA_BUILD" in os.environ


def register(config):
    if IS_ON_SIMULATED_DEVICE:
        config.pluginmanager.register(FailOnFindings())
        if descriptor := os.environ.pop(CONNECTION, None):
            config.pluginmanager.register(Server(Connection(int(descriptor))))
    elif not torch.cuda.is_available():
        reason = build.why_unavailable()
        config.pluginmanager.register(Skipper(reason) if reason else Client(config))


class Skipper:
    def __init__(self, reason):
        self._reason = f"there is no GPU, and {reason}"

    def pytest_runtest_setup(self, item):
        if item.get_closest_marker("gpu"):
            pytest.skip(self._reason)

    def pytest_terminal_summary(self, terminalreporter):
        if _has_gpu_tests(terminalreporter, "skipped"):
            terminalreporter.write_line(f"The gpu tests were skipped: {self._reason}.", yellow=True)


class Client:
    """Has the second process run each test that needs a device, and passes its reports on."""

    def __init__(self, config):
        self._config = config
        self._process = None

    def pytest_collection_modifyitems(self, items):
        """Puts these tests first and together, so that few of xdist's workers start a second process."""
        items.sort(key=lambda item: not item.get_closest_marker("gpu"))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item, nextitem):
        if not item.get_closest_marker("gpu"):
            return None
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        for report in self._reports_of(item):
            item.ihook.pytest_runtest_logreport(report=report)
        item.session._setupstate.teardown_exact(nextitem)  # what the test before this one left set up
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    def pytest_terminal_summary(self, terminalreporter):
        if _has_gpu_tests(terminalreporter, "passed"):
            terminalreporter.write_line("The gpu tests ran on the simulated device, which is no GPU.")

    def pytest_unconfigure(self):
        self._stop()

    def _reports_of(self, item):
        try:
            if not self._process:
                self._start(item.session)
            self._connection.send(item.nodeid)
            sent = self._connection.recv()
        except (EOFError, ConnectionError):
            code = self._stop()
            problem = f"the simulated device's process ended with code {code}:\n{self._output.read_text()}"
        except RuntimeError as error:  # of the compiler
            problem = str(error)
        else:
            hook = self._config.hook
            return [hook.pytest_report_from_serializable(config=self._config, data=data) for data in sent]
        return [pytest.TestReport(item.nodeid, item.location, {"gpu": 1}, "failed", problem, "call")]

    def _start(self, session):
        variables = os.environ | build.environment()
        variables.pop("CUDA_VISIBLE_DEVICES", None)  # which is about real GPUs
        folder = self._config._tmp_path_factory.mktemp("simulated-cuda")
        self._output = folder / "output.txt"
        self._connection, theirs = Pipe()
        variables |= {CONNECTION: str(theirs.fileno()), "PYTEST_ADDOPTS": ""}
        # With no marks left out, since this process has chosen the tests already.
        options = ["-m", "", "-p", "no:cacheprovider", f"--tb={self._config.option.tbstyle}"]
        options += ["-c", self._config.inipath, f"--basetemp={folder / 'tests'}"]
        files = sorted({item.path for item in session.items if item.get_closest_marker("gpu")})
        with theirs, self._output.open("w") as output:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "pytest", *options, *files],
                cwd=self._config.rootpath,
                env=variables,
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

    def _stop(self):
        """Returns the exit code of the second process, which ends once its connection is closed."""
        if not self._process:
            return None
        self._connection.close()
        code = self._process.wait()
        self._process = None
        return code


class Server:
    """In the second process: runs tests only as they are asked for."""

    def __init__(self, connection):
        self._connection = connection
        os.set_inheritable(connection.fileno(), False)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session):
        config = session.config
        items = {item.nodeid: item for item in session.items}
        gc.freeze()  # so that the collection before each capture need not search the imports
        while nodeid := self._next_request():
            reports = runtestprotocol(items[nodeid], log=False)
            self._connection.send(
                [
                    config.hook.pytest_report_to_serializable(config=config, report=report)
                    for report in reports
                ]
            )
        return True

    def _next_request(self):
        try:
            return self._connection.recv()
        except EOFError:
            return None


class FailOnFindings:
    """Fails a test if the device found anything in any of its processes, even if no error got out."""

    @pytest.fixture(autouse=True)
    def device_log(self, tmp_path_factory, monkeypatch):
        self._log = log.Log(tmp_path_factory.mktemp("device") / "log")
        monkeypatch.setenv(log.VARIABLE, str(self._log.file))
        return self._log

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self):
        try:
            yield
            for device in range(torch.cuda.device_count()):
                torch.cuda.synchronize(device)  # an upload's source is checked when the host waits for it
        finally:
            if findings := self._log.take_findings():
                pytest.fail("\n".join(["the simulated device found:", *dict.fromkeys(findings)]))


def _has_gpu_tests(terminalreporter, outcome):
    return any("gpu" in report.keywords for report in terminalreporter.stats.get(outcome, []))
