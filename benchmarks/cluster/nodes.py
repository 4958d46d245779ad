"""A real Ray on loopback, whose nodes can be killed and added. For an isolated network namespace only."""

import os
import signal
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from benchmarks.cluster.isolation import is_isolated

ADDRESS = "127.0.0.1:6379"
RAY = str(Path(sys.executable).with_name("ray"))
ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_health_check_initial_delay_ms": "0",
    "RAY_health_check_period_ms": "500",
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
}
PATIENCE_SECONDS = 120


class LoopbackRay(ExitStack):
    """Its head has no CPUs, so that only the nodes sample."""

    def __init__(self) -> None:
        super().__init__()
        assert is_isolated(), "start this behind benchmarks.cluster.isolation.PREFIX"
        # Its sockets need short paths.
        self._folder = Path(self.enter_context(TemporaryDirectory(prefix="ray", dir="/tmp")))
        self._started = 0
        head = ("--head", "--port", "6379", "--include-dashboard", "false", "--temp-dir", str(self._folder))
        self.head = self._start(*head, "--num-cpus", "0")

    def add_node(self) -> psutil.Popen:
        return self._start("--address", ADDRESS, "--num-cpus", "1")

    @staticmethod
    def kill(node: psutil.Popen) -> None:
        """As a power cut would: every process at once."""
        with suppress(psutil.NoSuchProcess):
            for process in [node, *node.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.send_signal(signal.SIGKILL)
        node.wait()

    def _start(self, *flags: str) -> psutil.Popen:
        self._started += 1
        log, ports = self._folder / f"{self._started}.log", 20_000 + 1000 * self._started
        flags += ("--min-worker-port", str(ports), "--max-worker-port", str(ports + 999))
        flags += ("--node-ip-address", "127.0.0.1", "--object-store-memory", "200000000")
        with log.open("w") as output:
            node = psutil.Popen(
                [RAY, "start", "--block", *flags],
                stdout=output, stderr=output, cwd=self._folder, start_new_session=True,
                # Without PYTHONPATH, so that the user's code can come only through the runtime environment.
                env=os.environ | ENVIRONMENT | {"PYTHONUNBUFFERED": "1", "PYTHONPATH": ""},
            )  # fmt: skip
        self.callback(self.kill, node)
        deadline = time.monotonic() + PATIENCE_SECONDS
        while "Ray runtime started" not in log.read_text():
            if node.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(log.read_text())
            time.sleep(0.1)
        return node
