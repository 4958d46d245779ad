"""The actor on a sampling node: the ordinary local sampler, with Ray where its learner would be."""

import logging
import logging.handlers
import os
import pickle
import queue
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from axiomrl.envs.spaces.layout import Arrays
from axiomrl.shared.commands import CommandBox
from axiomrl.shared.counters import EpisodeSummary
from axiomrl.usercode.importing import SHIPPED_CODE, taken_from_script
from axiomrl.usercode.loading import version


@dataclass(frozen=True)
class Delivery:
    arrays: Arrays  # a batch's
    steps: int
    episodes: EpisodeSummary
    busy_seconds: dict[str, float]  # since the last delivery
    warnings: list[str]
    env_states: list[bytes]  # empty unless they have changed
    missing_attributes: dict[str, str]  # as `CommandBox.missing` has them


class Node:
    """Imports torch late, since the gateway loads this module too."""

    def __init__(
        self, work: bytes, columns: int, cpus: int, salt: tuple[int, ...], env_states: list[bytes]
    ) -> None:
        from axiomrl.runtime.batch_sampler import BatchSampler

        os.environ[SHIPPED_CODE] = str(Path.cwd())
        self._records: queue.SimpleQueue[logging.LogRecord] = queue.SimpleQueue()
        logging.getLogger("axiomrl").handlers = [logging.handlers.QueueHandler(self._records)]
        script, version().network, blueprint, job = pickle.loads(work)
        vars(sys.modules["__main__"]).update(script)
        taken_from_script.update(script)
        self._commands = CommandBox()
        self._busy: dict[str, float] = {}
        self._sampler = BatchSampler(_placed_here(blueprint, columns, cpus), job, salt, self._commands)
        self._sampler.env_states = env_states

    def sample(self, version: int, weights: np.ndarray, commands: Any) -> Delivery:
        """Samples a batch with those weights, after the envs have been given any new `commands`."""
        if commands:
            self._commands.mailbox.put(commands)
        earlier_states = self._sampler.env_states
        batch = self._sampler.next_batch(version, weights)
        episodes = EpisodeSummary.joined(batch.episodes).bounded(self._sampler.pipeline.config.num_envs)
        before, self._busy = self._busy, self._sampler.pipeline.telemetry.busy_seconds()
        return Delivery(
            {name: values.numpy() for name, values in batch.stored.items()},
            batch.steps,
            episodes,
            {stage: max(0, seconds - before.get(stage, 0)) for stage, seconds in self._busy.items()},
            [self._records.get().getMessage() for _ in range(self._records.qsize())],
            [] if self._sampler.env_states == earlier_states else self._sampler.env_states,
            self._commands.missing.get() or {},
        )


def _placed_here(blueprint: Any, columns: int, cpus: int) -> Any:
    """Fits the blueprint to this node's CPUs and GPU. Its batches stay in CPU memory."""
    import torch

    from axiomrl.algorithms.parts.base import find_algorithm
    from axiomrl.experiment.preparing import placement
    from axiomrl.runtime.job import new_policy
    from axiomrl.sampling.acting_program import acting_programs

    torch.set_num_threads(1)
    asked, policy_map = blueprint.config, blueprint.source.policy_map
    config = asked.replace(ray=None, learners=1, device="auto", inference_devices=(), replay_device="learner")
    if asked.cuda_graphs:  # a node may have no GPU
        config = config.replace(cuda_graphs=None)
    config = config.replace(num_workers=asked.num_workers or min(cpus, placement.worker_count(config)))
    algorithm = find_algorithm(config.algo)
    config, plan = placement.resolve(config, blueprint.source, algorithm, set())
    config = config.replace(device="cpu", inference_devices=config.acting_devices)
    plan = replace(plan, batch_columns=columns, slots_per_group=2, stagings=1)
    programs: tuple[Any, ...] = ()
    if placement.acts_compiled(config, policy_map):
        policies = [
            new_policy(algorithm.network_for(layout), layout, config) for layout in policy_map.roles.values()
        ]
        programs = acting_programs(policies, plan) * policy_map.members
    return replace(blueprint, config=config, plan=plan, acting_programs=programs)
