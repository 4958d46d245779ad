"""The rollout worker: steps groups of envs, and writes what happens into their slots."""

from collections.abc import Callable
from dataclasses import replace
from time import perf_counter_ns

import numpy as np

from axiomrl.envs.adapters.agents import Pair, Pairing
from axiomrl.envs.adapters.batch import EnvFault
from axiomrl.envs.spaces.layout import BadValueError
from axiomrl.sampling.groups import AgentGroup, Group
from axiomrl.sampling.pipeline import Pipeline, Stream
from axiomrl.shared.commands import CommandReader
from axiomrl.shared.counters import EpisodeReporter, EpisodeSummary
from axiomrl.shared.messages import Fault, FullSlot, Request


class RolloutWorker:
    """Steps its groups of envs. `generation` counts the earlier workers of this index, which died."""

    def __init__(
        self,
        pipeline: Pipeline,
        index: int,
        generation: int,
        submit: Callable[[FullSlot], None],
        report: Callable[[Fault], None],
    ) -> None:
        self.index = index
        self._submit = submit
        self._report = report
        self._slots = pipeline.slots
        self._rollout = pipeline.slots.rollout
        self._meter = pipeline.telemetry.meter("workers", index)
        self._commands = CommandReader(pipeline.commands)
        if pipeline.commands and pipeline.config.serial and not index:
            pipeline.commands.attend = self._take_commands
        self._groups: dict[int, Group] = {}
        self._reporters: dict[int, EpisodeReporter] = {}
        plan, source, config = pipeline.plan, pipeline.source, pipeline.config
        for group in plan.workers[index]:
            seeds = np.random.default_rng(pipeline.seed(Stream.ENVS, group, generation))
            pair = _pairings(pipeline, seeds)
            envs = source.batch(
                plan.groups[group], seeds, plan.env_threads, config.stagger, pair, info_keys=config.info_keys
            )
            envs.keeper = pipeline.state_keeper(group, len(envs.envs) if source.maker.native else 1)
            envs.running = self._meter.running_env
            envs.retry = pipeline.retry_policy(envs.running, is_replacement=generation > 0)
            self._groups[group] = (AgentGroup if source.policy_map.agents else Group)(
                group, envs, self._slots
            )
            self._reporters[group] = EpisodeReporter(envs.envs, len(config.tasks))

    def start(self) -> None:
        self._set_attributes()
        for group in self._groups.values():
            self._reporters[group.index].restart(self._commands.applied)
            # An earlier worker may have died between filling a slot and saying so. Repeats are ignored.
            for number in range(max(0, group.number - self._slots.per_group), group.number):
                self._submit(FullSlot(group.index, number, EpisodeSummary()))
            with self._meter:
                group.start()

    def begin_slots(self) -> list[Request]:
        """Starts each waiting group that has been granted a slot."""
        ready = [group for group in self._groups.values() if group.can_begin_slot]
        self._take_commands()
        for group in ready:
            self._reporters[group.index].attribute = self._commands.applied
            group.begin_slot()
        return [(group.index, group.number, 0) for group in ready]

    def step(self, index: int) -> Request | None:
        """Steps a group whose actions have been written. Returns its next request, if its slot has room."""
        began, group = perf_counter_ns(), self._groups[index]
        for fault in group.step():
            self._report(self._describe(fault))
        request: Request | None = index, group.number, group.row
        if group.row == self._rollout:
            request = None
            self._end_slot(group)
        self._meter.count(began)
        return request

    def close(self) -> None:
        for group in self._groups.values():
            group.envs.close()

    def _end_slot(self, group: Group) -> None:
        episodes = self._reporters[group.index].summary(group.envs.book.close_if_due())
        full = FullSlot(group.index, group.number, episodes)
        group.envs.keep_state()
        group.end_slot()
        self._submit(full)

    def _take_commands(self) -> None:
        self._set_attributes()
        if not self.index:
            self._commands.answer(next(iter(self._groups.values())).envs.env_to_ask)

    def _set_attributes(self) -> None:
        if fresh := self._commands.fresh_attributes():
            for group in self._groups.values():
                group.envs.set_attributes(fresh)
        if weights := self._commands.fresh_task_weights():
            for group in self._groups.values():
                group.envs.set_task_weights(weights)

    def _describe(self, fault: EnvFault) -> Fault:
        who = f"{name_envs(fault.envs)} (worker {self.index})"
        remedy = "The env was rebuilt."
        if isinstance(fault.error, BadValueError):
            return Fault(f"{who} returned {fault.error} at its step {fault.step}", remedy)
        described = Fault.of(f"{who} raised at its step {fault.step}", fault.error, remedy)
        return replace(described, who=who, kind=type(fault.error).__name__)


def _pairings(pipeline: Pipeline, rng: np.random.Generator) -> Pair | None:
    if (opponents := pipeline.opponents) is None:
        return None
    sides = max(pipeline.source.policy_map.sides) + 1
    return lambda _: Pairing(int(rng.integers(sides)), opponents.draw(rng))


def name_envs(envs: range) -> str:
    """Names these envs for a message."""
    return f"env {envs[0]}" if len(envs) == 1 else f"the vector env of envs {envs[0]} to {envs[-1]}"
