"""The runner's side: checks the address, and says how to start the gateway."""

import socket
from functools import partial
from urllib.parse import urlsplit

import cloudpickle

from axiomrl.errors import SettingsError
from axiomrl.runtime.job import TrainingJob
from axiomrl.sampling.pipeline import Blueprint, Gateway
from axiomrl.usercode.importing import taken_from_script
from axiomrl_ext.ray.gateway import run_gateway
from axiomrl_ext.ray.session import PRIVATE, PRIVATE_ENVIRONMENT
from axiomrl_ext.ray.shipping import own_code

KNOCK_SECONDS = 10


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

    def gateway(self, blueprint: Blueprint, job: TrainingJob) -> Gateway:
        """The process that takes that run's trajectories from the nodes."""
        # As bytes, since the job would have the gateway load torch.
        orders = cloudpickle.dumps((taken_from_script, blueprint, job))
        environment = PRIVATE_ENVIRONMENT if blueprint.config.ray == PRIVATE else {}
        return Gateway(partial(run_gateway, orders, own_code(blueprint.config)), environment)
