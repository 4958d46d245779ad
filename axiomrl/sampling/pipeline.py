"""The shared memory and the settings of workers, inference and learner. A rebuild makes a new pipeline."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from axiomrl.config.settings import Config
from axiomrl.envs.adapters.batch import WAITING
from axiomrl.envs.making.retry import RetryPolicy
from axiomrl.envs.making.source import EnvSource
from axiomrl.envs.making.state import StateKeeper
from axiomrl.envs.spaces.layout import Fields
from axiomrl.models.carry import carry_fields
from axiomrl.sampling.compiled_actor import ActingProgram
from axiomrl.sampling.plan import Plan
from axiomrl.shared.commands import CommandBox
from axiomrl.shared.env_states import EnvStates
from axiomrl.shared.memory import block_size, stacked
from axiomrl.shared.slots import Slots, trajectory_fields
from axiomrl.shared.telemetry import Telemetry
from axiomrl.shared.weights import Opponents, Weights


class Stream(IntEnum):
    """Independent sources of randomness."""

    ENVS, GLOBALS, ACTIONS, LEARNER = range(4)


class Gateway(NamedTuple):
    """A process that fills the slots in place of workers, until its lifeline closes."""

    main: Callable[..., None]  # is given the pipeline, its channels and the lifeline
    environment: dict[str, str]


@dataclass(frozen=True)
class Blueprint:
    """Describes a pipeline. It holds nothing that needs torch, since workers read it too."""

    config: Config
    plan: Plan
    source: EnvSource
    carried: Fields = field(default_factory=dict)  # what the policies declare of their carry
    weight_shapes: tuple[dict[str, tuple[int, ...]], ...] = ()  # of each policy
    acting_programs: tuple[ActingProgram, ...] = ()  # of each policy, unless they act in torch
    learner_bytes: int = 0  # that the algorithms hold beside their weights
    replay_bytes: int = 0  # of all replays, once they are full
    extra_fields: Fields = field(default_factory=dict)  # that the algorithm stores with each row
    gateway: Gateway | None = None

    @property
    def weight_counts(self) -> list[int]:
        return [sum(map(math.prod, shapes.values())) for shapes in self.weight_shapes]

    @property
    def fields(self) -> Fields:
        """What one row of a slot holds."""
        source, config = self.source, self.config
        own = trajectory_fields(source.policy_map, source.resets_in_step, config.self_play, config.info_keys)
        return own | self.extra_fields

    @property
    def carry(self) -> Fields:
        """What a slot holds of each column's carry."""
        return carry_fields(self.carried, self.source.policy_map)

    @property
    def versions_kept(self) -> int:
        """How many versions of the weights lie in shared memory at a time."""
        # A deterministic run acts on the version that a slot was granted with, until that slot is full.
        return self.plan.batches_held + 2 if self.config.deterministic else 3

    @property
    def memory_needed(self) -> int:
        """The bytes of the slots, the batches gathered from them, and every copy of the weights."""
        columns = sum(self.plan.widths)
        trajectories = self.plan.slots_per_group * columns + self.plan.stagings * self.plan.batch_columns
        rows = (self.config.rollout + 1) * trajectories + columns
        # The learner has gradients and two moments too.
        copies = self.versions_kept + 2 * self.plan.inferences + 4
        copies += self.config.self_play * self.config.keep_opponents * (2 + self.plan.inferences)
        # Batches have their frames stacked, and inference and each slot hold a carry.
        arrays = stacked(self.fields | self.source.policy_map.fields, rows) | stacked(
            self.carry, trajectories
        )
        return block_size(arrays) + 4 * copies * sum(self.weight_counts) + self.learner_bytes


class Pipeline:
    """Allocates what a blueprint describes. `salt` goes into every seed, so a resume plays new episodes."""

    def __init__(
        self,
        blueprint: Blueprint,
        salt: tuple[int, ...] = (),
        commands: CommandBox | None = None,
        is_rebuilt: bool = False,
    ) -> None:
        self.config = config = blueprint.config
        self.plan = plan = blueprint.plan
        self.source = blueprint.source
        self.gateway = blueprint.gateway
        self.carried = blueprint.carried
        self.extra_fields = blueprint.extra_fields
        self.acting_programs = blueprint.acting_programs
        self.weight_shapes = blueprint.weight_shapes
        self.weight_counts = counts = blueprint.weight_counts
        widths = list(plan.widths)
        self.slots = Slots(blueprint.fields, blueprint.carry, config.rollout, widths, plan.slots_per_group)
        self.weights = Weights(sum(counts), blueprint.versions_kept)
        self.opponents = Opponents(sum(counts), config.keep_opponents) if config.self_play else None
        self.telemetry = Telemetry(
            len(plan.workers), plan.inferences, max(plan.stagings, config.learners), config.profile
        )
        tasks = max(1, len(self.source.tasks))
        counts = [
            min(1, len(envs)) if self.source.maker.native else len(envs) * tasks for envs in plan.groups
        ]
        counts = [1] * config.learners if config.simulator else counts
        self.env_states = EnvStates(counts) if self.source.has_own_state else None
        self.commands = commands
        self._salt, self._is_rebuilt = salt, is_rebuilt

    @property
    def has_workers(self) -> bool:
        """Whether anything fills the slots."""
        return not (self.config.is_offline or self.config.simulator)

    @property
    def batch_device(self) -> str:
        """Where new rows go: to the learner's device, unless its replay stays on the host."""
        return "cpu" if self.config.replay_device == "cpu" else self.config.device

    @property
    def all_slots(self) -> list[int]:
        return [*range(len(self.slots.widths))] * self.slots.per_group

    def publish(self, version: int, weights: np.ndarray, freed_groups: list[int]) -> None:
        """Publishes the weights before it grants the slots, or a synchronous run would act on old weights."""
        self.weights.publish(version, weights)
        for group in freed_groups:
            self.slots.grant(group, version)

    def state_keeper(self, group: int, size: int) -> StateKeeper | None:
        """Returns what saves the envs' own state, for a group or a simulator. `size` is envs per object."""
        if states := self.env_states:
            return StateKeeper(self.config, size, states.get(group), partial(states.put, group))
        return None

    def retry_policy(self, running: Any, is_replacement: bool = False) -> RetryPolicy:
        """Says how long envs wait for a server that is down. They show the wait in `running`."""

        def sleep(seconds: float) -> None:
            before, running[0] = running[0], WAITING
            time.sleep(seconds)
            running[0] = before

        seconds = 0 if self.config.serial else self.config.outage_timeout  # a serial run mends no fault
        return RetryPolicy(seconds, is_replacement or self._is_rebuilt, sleep)

    def seed(self, stream: Stream, *whose: int) -> int:
        """The seed of that stream of one worker, group or learner. It differs with each start."""
        key = (stream, *self._salt, *whose)
        return int(np.random.SeedSequence(self.config.seed, spawn_key=key).generate_state(1)[0])
