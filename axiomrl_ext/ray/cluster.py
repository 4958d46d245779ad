"""Joins a Ray cluster, or starts a private one, and ships the user's code to its nodes."""

import logging
import os
import socket
import threading
from contextlib import ExitStack
from functools import partial
from itertools import accumulate
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import cloudpickle
import ray

from axiomrl import linux
from axiomrl.errors import SettingsError
from axiomrl.runtime.processes.channels import Channels, Notices
from axiomrl.runtime.processes.child import as_child
from axiomrl.sampling.pipeline import Blueprint, Gateway, Pipeline
from axiomrl.shared.memory import Descriptor
from axiomrl.shared.messages import Fault
from axiomrl.shared.stop_signals import keeping_stop_handlers
from axiomrl.shared.telemetry import PID, READY
from axiomrl.usercode.import_graph import imports_in
from axiomrl.usercode.importing import taken_from_script
from axiomrl.usercode.loading import Place, Source, is_users, version
from axiomrl.usercode.snapshot import RunCode
from axiomrl_ext.ray.gateway import Dispatcher

if TYPE_CHECKING:  # the gateway loads this module, and no torch
    from axiomrl.runtime.job import TrainingJob

KNOCK_SECONDS = 10
PRIVATE = "local"
CONNECT_SECONDS = 15
# Ray reads these as it is imported. The second keeps it from swapping 127.0.0.1 for this machine's address.
PRIVATE_ENVIRONMENT = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


class Cluster:
    """The Ray cluster at that address, which is checked as the run starts."""

    def __init__(self, address: str) -> None:
        if address in (PRIVATE, "auto"):
            return
        try:
            parts = urlsplit(address if "://" in address else f"//{address}")
            if not (parts.hostname and parts.port):
                raise ValueError("write HOST:PORT, auto or local")
            socket.create_connection((parts.hostname, parts.port), KNOCK_SECONDS).close()
        except (OSError, ValueError) as error:
            raise SettingsError(
                f"no Ray answers at {address} ({error}). "
                "`ray start --head` starts one; --ray local needs none."
            ) from None

    def gateway(self, blueprint: Blueprint, job: "TrainingJob") -> Gateway:
        """The process that takes that run's trajectories from the nodes."""
        # As bytes, since the job would have the gateway load torch.
        work = cloudpickle.dumps((taken_from_script, version().network, blueprint, job))
        environment = PRIVATE_ENVIRONMENT if blueprint.config.ray == PRIVATE else {}
        return Gateway(partial(run_gateway, work, own_code(job.code)), environment)


def own_code(code: RunCode) -> dict[str, bytes]:
    """The files that the nodes need, by their paths in the folder that is shipped.

    Those are the run's code, what it may yet import from beside it, and the data files in its packages.
    """
    by_setting = sorted(code.sources().items(), key=lambda pair: pair[0] != "env")  # whose names win
    waiting = [pair for _, sources in by_setting for pair in sources.items()]
    found: dict[str, bytes] = {}
    for place, source in waiting:
        if place.name in found:
            continue
        found[place.name] = source.content
        for module in imports_in(place.name, source.content):
            stems = accumulate(module.split("."), "{}/{}".format)
            beside = (Place(place.folder, stem + end) for stem in stems for end in (".py", "/__init__.py"))
            waiting += [
                (own, more)
                for own in beside
                if is_users(module, own.file) and (more := version().peek(own.file))
            ]
    for package in {Path(place.folder, place.name.partition("/")[0]) for place, _ in waiting}:
        for file in package.rglob("*") if package.is_dir() else ():
            name = str(file.relative_to(package.parent))
            if file.suffix not in (".py", ".pyc") and "/." not in name and (data := Source.read(file)):
                found.setdefault(name, data.content)
    return found


def run_gateway(
    work: bytes, code: dict[str, bytes], pipeline: Pipeline, channels: Channels, lifeline: Descriptor
) -> None:
    """The gateway's main function. `code` is the user's, which the nodes are sent."""
    linux.outlive_parent()  # a private Ray's processes join its group, and end when that is killed
    pipeline.telemetry["workers"][0, PID] = os.getpid()
    with as_child("the gateway to Ray", channels.notices), ExitStack() as cleanup:
        _connect(pipeline.config.ray or "", code, channels.notices)
        cleanup.callback(ray.shutdown)
        pipeline.telemetry["workers"][0, READY] = True
        Dispatcher(work, pipeline, channels).serve(lifeline)


def _connect(address: str, code: dict[str, bytes], notices: Notices) -> None:
    silence = Fault(
        f"no Ray answered at {address} within {CONNECT_SECONDS} s. Is this machine one of its nodes, "
        "and does it have the cluster's token?"
    )
    giving_up = threading.Timer(CONNECT_SECONDS, notices.put_nowait, [silence])  # Ray would try for minutes
    with TemporaryDirectory() as folder, keeping_stop_handlers():  # stops are the runner's
        for name, content in code.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(content)
        options: dict[str, Any] = {"runtime_env": {"working_dir": folder}} if code else {}
        if address == PRIVATE:
            options.update(
                include_dashboard=False, _node_ip_address="127.0.0.1", num_cpus=linux.granted_cpus()
            )
        else:
            giving_up.start()
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
        giving_up.cancel()
