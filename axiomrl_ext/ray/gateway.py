"""The process that stands in for all workers: it fills the learner's slots with what the nodes send.

Each node has one request under way at a time, and gets its next only when there is a slot for its last. That
bounds what is in flight, whatever the speeds.
"""

import logging
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import count
from multiprocessing.connection import wait
from time import monotonic, sleep
from typing import Any

import numpy as np
import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from axiomrl.runtime.processes.channels import Channels
from axiomrl.sampling.pipeline import Pipeline, Stream
from axiomrl.shared.memory import Descriptor
from axiomrl.shared.messages import MAX_TRACEBACK_CHARS, Fault, FaultError, FullSlot, Origin
from axiomrl.shared.slots import acted_rows
from axiomrl.shared.telemetry import BUSY_NS, LAPS
from axiomrl_ext.ray.node import Delivery, Node

log = logging.getLogger("axiomrl")

POLL_SECONDS = 0.1
CENSUS_SECONDS = 1
MOST_FAILURES = 5


@dataclass
class _Sampling:
    """A node at work. `request` is its batch that is under way."""

    name: str
    first_column: int
    actor: Any
    request: Any = None
    envs: set[int] = field(default_factory=set)  # as the learner numbers them


class Dispatcher:
    """Keeps every node sampling, and writes what they deliver into the slots."""

    def __init__(self, work: bytes, pipeline: Pipeline, channels: Channels) -> None:
        self._work, self._pipeline, self._channels = work, pipeline, channels
        self._slots = pipeline.slots
        self._nodes: dict[str, _Sampling] = {}  # by Ray's id
        self._unfit: dict[str, str] = {}  # with the error that each gave
        self._failures: Counter[str] = Counter()  # since its last delivery
        self._started = count()
        self._lost_envs: list[int] = []  # of which the learner has yet to hear
        self._version = -1
        self._census_due = 0.0
        self._empty_since: float | None = None

    def serve(self, lifeline: Descriptor) -> None:
        """Takes the nodes' deliveries until the lifeline closes."""
        inbox = self._channels.inboxes[0]
        watched: list[Any] = [lifeline, inbox]
        while True:
            has_room = self._slots.may_fill(0, self._slots.fillings(0))
            ready = wait(watched, 0 if has_room else POLL_SECONDS)
            if lifeline in ready:
                return
            if inbox in ready:
                inbox.wait()
            if has_room:
                self._pipeline.telemetry["workers"][0, LAPS] += 1  # waiting for nodes is no stall
                self._count_nodes()
                self._take_delivery()

    def _count_nodes(self) -> None:
        """Starts an actor on each new node. Raises FaultError if the run cannot go on."""
        if monotonic() < self._census_due:
            return
        self._census_due = monotonic() + CENSUS_SECONDS
        usable = (node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU"))
        alive = {node["NodeID"]: node for node in usable}
        for node_id in alive.keys() - self._nodes.keys() - self._unfit.keys():
            self._start(alive[node_id])
        if self._nodes:
            self._empty_since = None
            return
        if failed := [self._unfit[node_id] for node_id in alive]:
            raise FaultError(Fault("sampling failed on every node", trace=failed[0]))
        limit = self._pipeline.config.node_timeout
        if self._empty_since is None:
            self._empty_since = monotonic()
            log.warning(
                "The Ray cluster has no node with CPUs. Waiting up to %g s for one (--node-timeout).", limit
            )
        if monotonic() - self._empty_since > limit:
            raise FaultError(Fault(f"no sampling node came within {limit:g} s (--node-timeout)"))

    def _start(self, node: dict[str, Any]) -> None:
        number, resources = next(self._started), node["Resources"]
        cpus = min(resources["CPU"], self._pipeline.config.num_workers or resources["CPU"])
        place = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        gpus = min(1, resources.get("GPU", 0))
        placed = ray.remote(Node).options(num_cpus=cpus, num_gpus=gpus, scheduling_strategy=place)
        salt = (self._pipeline.seed(Stream.ENVS, number),)
        states = self._pipeline.env_states.all() if self._pipeline.env_states else []
        actor = placed.remote(self._work, self._slots.widths[0], max(1, int(cpus)), salt, states)
        name = f"{node['NodeManagerHostname']}-{node['NodeID'][:6]}"
        self._nodes[node["NodeID"]] = sampling = _Sampling(name, number << 32, actor)
        self._ask(sampling)
        if not self._failures[node["NodeID"]]:
            log.info("Node %s joins, with %g CPUs.", name, cpus)

    def _ask(self, node: _Sampling) -> None:
        weights, box = self._pipeline.weights, self._pipeline.commands
        if weights.latest != self._version:
            self._version = weights.read(weights.latest, values := np.empty(weights.size, np.float32))
            self._weights = ray.put(values)
        node.request = node.actor.sample.remote(self._version, self._weights, box and box.commands)

    def _take_delivery(self) -> None:
        if not self._nodes:
            return sleep(POLL_SECONDS)
        waiting = {node.request: node_id for node_id, node in self._nodes.items()}
        for request in ray.wait(list(waiting), timeout=POLL_SECONDS)[0]:
            node = self._nodes.pop(node_id := waiting[request])
            try:
                delivery = ray.get(request)
            except RayError as error:
                self._lose(node_id, node, error)
                continue
            self._nodes[node_id] = node  # at the back, so that the others come first
            self._failures[node_id] = 0
            self._ask(node)
            self._fill(node, delivery)

    def _fill(self, node: _Sampling, delivery: Delivery) -> None:
        number, arrays = self._slots.fillings(0), delivery.arrays
        for name, array in self._slots.view(0, number).items():
            array[: len(arrays[name])] = arrays[name]
        self._slots.turns["column"][self._slots.columns(0, number)] = node.first_column + arrays["column"][0]
        if delivery.env_states and self._pipeline.env_states:
            self._pipeline.env_states.put(0, delivery.env_states)
        if delivery.missing_attributes and self._pipeline.commands:
            self._pipeline.commands.missing.put(delivery.missing_attributes)
        self._slots.mark_filled(0)
        mean_version = float(arrays["version"][:-1].sum(where=acted_rows(arrays))) / max(1, delivery.steps)
        # An env's number also tells which member of a population plays it.
        episodes = delivery.episodes.renumbered(node.first_column * self._pipeline.config.population)
        node.envs.update(episodes.started)
        episodes, self._lost_envs = replace(episodes, lost=self._lost_envs), []
        self._channels.submit(FullSlot(0, number, episodes, Origin(node.name, delivery.steps, mean_version)))
        for stage in ("workers", "inference"):
            mean_seconds = delivery.busy_seconds[stage] / len(self._nodes)
            self._pipeline.telemetry[stage][0, BUSY_NS] += int(1e9 * mean_seconds)
        for warning in delivery.warnings:
            log.warning("On node %s: %s", node.name, warning)

    def _lose(self, node_id: str, node: _Sampling, error: RayError) -> None:
        """Ray takes a while to tell a dead node from a dead actor, so another actor is tried."""
        ray.kill(node.actor)
        self._lost_envs += node.envs
        self._failures[node_id] += 1
        raised = isinstance(error, RayTaskError) or getattr(error, "actor_init_failed", False)
        if raised or self._failures[node_id] >= MOST_FAILURES:
            self._unfit[node_id] = str(error)[-MAX_TRACEBACK_CHARS:] + "\n"
            log.warning(
                "Node %s is left out, since sampling failed there: %s", node.name, str(error).splitlines()[-1]
            )
        elif self._failures[node_id] == 1:
            log.warning("Node %s is lost. It is taken back if it answers again.", node.name)
