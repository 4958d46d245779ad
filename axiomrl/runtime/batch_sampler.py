"""Samples for a caller who stands where the learner would."""

import numpy as np

from axiomrl.device.precision import using_precision
from axiomrl.errors import RunError, failures_of
from axiomrl.runtime.processes.sampling_host import SamplingHost
from axiomrl.runtime.supervisor import Supervisor
from axiomrl.sampling.pipeline import Blueprint, Pipeline
from axiomrl.sampling.torch_actor import PolicyMaker
from axiomrl.shared.commands import CommandBox
from axiomrl.shared.messages import Event, Fault
from axiomrl.sources.base import Batch
from axiomrl.sources.serial import SerialSource
from axiomrl.sources.slots import SlotSource
from axiomrl.sources.threaded import ThreadedSource


class BatchSampler:
    """Recovers as a run does, or raises RunError. `salt` tells its episodes from those of other samplers."""

    def __init__(
        self,
        blueprint: Blueprint,
        maker: PolicyMaker,
        salt: tuple[int, ...] = (0,),
        commands: CommandBox | None = None,
    ) -> None:
        def make_host(pipeline: Pipeline, starting_up: bool) -> _InThisProcess | _InProcesses:
            if pipeline.config.serial:
                return _InThisProcess(pipeline, maker)
            return _InProcesses(pipeline, maker, starting_up)

        self._config, self.supervisor = (
            blueprint.config,
            Supervisor(blueprint, make_host, salt, commands),
        )

    def next_batch(self, version: int, weights: np.ndarray) -> Batch:
        """Publishes the weights, and gives back the slots of the batch before."""
        supervisor, host = self.supervisor, None
        while True:
            if host is not (host := supervisor.running()):
                host.source.publish(version, lambda: weights)
            with using_precision(self._config), failures_of("sampling"):
                batch = host.source.next_batch()
            supervisor.poll()
            if fault := supervisor.failure:
                self.close()
                raise RunError(fault.in_full)
            if batch and supervisor.host:
                supervisor.recoveries.note_progress()
                return batch

    def close(self) -> None:
        """Ends the workers."""
        self.supervisor.stop()


class _InThisProcess:
    def __init__(self, pipeline: Pipeline, maker: PolicyMaker) -> None:
        self._faults: list[Fault] = []
        self.source = SerialSource(pipeline, maker, self._faults.append)

    def poll(self) -> list[Event]:
        return [each.unmended for each in self._faults]

    def stop(self) -> list[Event]:
        self.source.close()
        return []


class _InProcesses:
    def __init__(self, pipeline: Pipeline, maker: PolicyMaker, starting_up: bool) -> None:
        self._host = host = SamplingHost(pipeline, maker, starting_up)
        slots = SlotSource(pipeline, host.channels.full_slots, host.channels.wake)
        self.source = ThreadedSource(slots, pipeline.telemetry.stopping, ahead=False)

    def poll(self) -> list[Event]:
        return [*self._host.poll(0)]

    def stop(self) -> list[Event]:
        return [*self._host.stop()]
