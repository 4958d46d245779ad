"""Samples for a caller who stands where the learner would: a `Sampler`, or a node of a Ray cluster."""

import numpy as np

from axiomrl.device.precision import using_precision
from axiomrl.errors import RunError, failures_of
from axiomrl.runtime.job import TrainingJob
from axiomrl.runtime.processes.host import ProcessHost
from axiomrl.runtime.serial import SerialSampling
from axiomrl.runtime.supervisor import Host, Supervisor
from axiomrl.sampling.pipeline import Blueprint, Pipeline
from axiomrl.shared.commands import CommandBox
from axiomrl.sources.base import Batch, BatchSource
from axiomrl.sources.slots import SlotSource, ThreadedSource


class BatchSampler(Supervisor):
    """Recovers as a run does, or raises RunError.

    `env_states` are the envs' own states as of the latest batch, which a new pipeline starts from.
    """

    _source: BatchSource  # of the latest pipeline

    def __init__(
        self, blueprint: Blueprint, job: TrainingJob, salt: tuple[int, ...], commands: CommandBox | None
    ) -> None:
        super().__init__(blueprint, salt, commands)
        self._job = job
        self.env_states: list[bytes] = []

    def next_batch(self, version: int, weights: np.ndarray) -> Batch:
        """Publishes the weights, and gives back the slots of the batch before."""
        host = None
        while True:
            if host is not (host := self.running()):
                self._source.publish(version, lambda: weights)
            with using_precision(self._blueprint.config), failures_of("sampling"):
                batch = self._source.next_batch()
            self.poll(0)
            if self.failure:
                self.stop()
                raise RunError(self.failure.in_full)
            if batch and self.host:
                self.recoveries.note_progress()
                if self.pipeline.env_states:
                    self.env_states = self.pipeline.env_states.all() or self.env_states
                return batch

    def _make_host(self, pipeline: Pipeline, starting_up: bool) -> Host:
        if pipeline.env_states:
            pipeline.env_states.deal_out(self.env_states)
        if pipeline.config.serial:
            serial = SerialSampling()
            self._source = serial.open_source(pipeline, self._job)
            return serial
        host = ProcessHost(pipeline, self._job, starting_up)
        slots = SlotSource(pipeline, host.channels.full_slots, host.channels.wake)
        self._source = ThreadedSource(slots, pipeline.telemetry.stopping, ahead=False)
        return host
