"""The rollout worker: steps groups of envs, and writes what happens into their slots."""

from collections.abc import Callable

import numpy as np

from axiomrl.buffers.slots import Slots
from axiomrl.engine.messages import Fault, FullSlot, Request
from axiomrl.engine.pipeline import Pipeline, Stream
from axiomrl.engine.tally import EpisodeSummary
from axiomrl.envs.batch import BadValueError, EnvBatch, EnvFault, Episode
from axiomrl.envs.layout import Arrays


class Group:
    """Envs that step together, and their place in their ring of slots."""

    def __init__(self, index: int, envs: EnvBatch, slots: Slots) -> None:
        self.index, self.envs, self._slots = index, envs, slots
        self.number, self.row = int(slots.turns["filled"][index]), 0
        self.slot: Arrays | None = None  # None while it waits for the learner to grant one
        self._episodes: list[Episode] = []
        self._observed = list(envs.layout.fields)
        self._first_row = {
            name: np.zeros_like(array[0])
            for name, array in slots.view(index, 0).items()
            if name in (*self._observed, "state", "final", "terminated")
        }

    def reset(self) -> None:
        idle = self.envs.reset({name: self._first_row[name] for name in self._observed})
        self._first_row["final"][idle] = True

    @property
    def can_begin_slot(self) -> bool:
        return self.slot is None and self.number < self._slots.turns["granted"][self.index]

    @property
    def request(self) -> Request:
        return Request(self.index, self.number, self.row)

    def begin_slot(self) -> None:
        self.slot, self.row = self._slots.view(self.index, self.number), 0
        for name, values in self._first_row.items():
            self.slot[name][0] = values
        self.slot["final"][1:] = self.slot["terminated"][1:] = False

    def step(self) -> list[EnvFault]:
        slot, row = self.slot, self.row
        assert slot is not None
        outcome = self.envs.step(slot["action"][row], {name: slot[name][row + 1] for name in self._observed})
        slot["reward"][row] = outcome.reward
        if len(outcome.final):
            slot["final"][row + 1][outcome.final] = slot["terminated"][row + 1][outcome.terminated] = True
        if len(outcome.broken):  # their last good observations end their episodes, as a time limit would
            slot["final"][row, outcome.broken] = True
            if "state" in slot:
                slot["state"][row + 1, outcome.broken] = 0
        self._episodes += outcome.episodes
        self.row += 1
        return outcome.faults

    def end_slot(self) -> FullSlot:
        assert self.slot is not None
        self._first_row = {name: self.slot[name][-1] for name in self._first_row}
        full = FullSlot(self.index, self.number, EpisodeSummary.of(self._episodes))
        self.slot, self._episodes = None, []
        self.number += 1
        self._slots.turns["filled"][self.index] = self.number
        return full


class RolloutWorker:
    """`generation` counts the earlier workers of this index, which died."""

    def __init__(
        self,
        pipeline: Pipeline,
        index: int,
        generation: int,
        submit: Callable[[FullSlot], None],
        report: Callable[[Fault], None],
    ) -> None:
        self.index, self._submit, self._report, self._slots = index, submit, report, pipeline.slots
        self._meter = pipeline.board.meter("workers", index)
        self._mailbox, self._stamp, self._newest_attribute = pipeline.env_attributes, 0, -1
        self._groups = {}
        for group in pipeline.plan.workers[index]:
            seeds = np.random.default_rng(pipeline.seed(Stream.ENVS, group, generation))
            envs = pipeline.source.batch(
                pipeline.plan.groups[group], seeds, pipeline.plan.env_threads, True, self._meter.running_env
            )
            self._groups[group] = Group(group, envs, pipeline.slots)

    def start(self) -> None:
        self._take_attributes()
        for group in self._groups.values():
            # An earlier worker may have died between filling a slot and saying so. Repeats are ignored.
            for number in range(max(0, group.number - self._slots.per_group), group.number):
                self._submit(FullSlot(group.index, number, EpisodeSummary()))
            with self._meter:
                group.reset()

    def begin_slots(self) -> list[Request]:
        """Starts each waiting group that has been granted a slot."""
        ready = [group for group in self._groups.values() if group.can_begin_slot]
        if ready:
            self._take_attributes()
        for group in ready:
            group.begin_slot()
        return [group.request for group in ready]

    def step(self, index: int) -> Request | None:
        """Steps a group whose actions have been written. Returns its next request, if its slot has room."""
        group = self._groups[index]
        with self._meter:
            for fault in group.step():
                self._report(self._describe(fault))
            if group.row < self._slots.rollout:
                return group.request
            self._submit(group.end_slot())
            return None

    def close(self) -> None:
        for group in self._groups.values():
            group.envs.close()

    def _take_attributes(self) -> None:
        if self._mailbox and (news := self._mailbox.news(self._stamp)):
            self._stamp, numbered = news
            fresh = {name: value for name, (at, value) in numbered.items() if at > self._newest_attribute}
            self._newest_attribute = max(at for at, _ in numbered.values())
            for group in self._groups.values():
                group.envs.set_attributes(fresh)

    def _describe(self, fault: EnvFault) -> Fault:
        who, remedy = f"{name_envs(fault.envs)} (worker {self.index})", "The env was rebuilt."
        if isinstance(fault.error, BadValueError):
            return Fault(f"{who} returned {fault.error} at its step {fault.step}", remedy)
        return Fault.of(f"{who} raised at its step {fault.step}", fault.error, remedy)


def name_envs(envs: range) -> str:
    return f"env {envs[0]}" if len(envs) == 1 else f"the vector env of envs {envs[0]} to {envs[-1]}"
