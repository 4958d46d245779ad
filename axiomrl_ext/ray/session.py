"""Connects this process to Ray, or starts a private one."""

import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import ray

from axiomrl import linux
from axiomrl.runtime.processes.channels import Notices
from axiomrl.shared.messages import Fault
from axiomrl_ext.ray.shipping import gather

PRIVATE = "local"
CONNECT_SECONDS = 15
# Ray reads these as it is imported. The second keeps it from swapping 127.0.0.1 for this machine's address.
PRIVATE_ENVIRONMENT = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


@contextmanager
def connected(address: str, code: list[Path], notices: Notices) -> Iterator[None]:
    """Joins that cluster, or starts a private one, for the length of a block."""
    with TemporaryDirectory() as folder:
        gather(code, Path(folder))
        options: dict[str, Any] = {"runtime_env": {"working_dir": folder}} if code else {}
        # Ray itself would go on trying for minutes.
        giving_up = threading.Timer(CONNECT_SECONDS, notices.put_nowait, [_no_answer(address)])
        if address == PRIVATE:
            options |= {
                "include_dashboard": False,
                "_node_ip_address": "127.0.0.1",
                "num_cpus": linux.granted_cpus(),
            }
        else:
            giving_up.start()
        on_term = signal.getsignal(signal.SIGTERM)
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
        signal.signal(signal.SIGTERM, on_term)  # stops are the runner's
        giving_up.cancel()
    try:
        yield
    finally:
        ray.shutdown()


def _no_answer(address: str) -> Fault:
    return Fault(
        f"no Ray answered at {address} within {CONNECT_SECONDS} s. Is this machine one of its nodes, "
        "and does it have the cluster's token?"
    )
