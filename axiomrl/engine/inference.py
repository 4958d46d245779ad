"""Inference: answers many requests with one forward pass, and writes the actions into their slots."""

from collections.abc import Sequence

import numpy as np
import torch

from axiomrl.buffers.shared import stacked
from axiomrl.engine.messages import Request
from axiomrl.engine.pipeline import Pipeline, Stream
from axiomrl.engine.staging import Staging
from axiomrl.models.flat import FlatWeights
from axiomrl.models.policy import Decision, Policy


class Inference:
    """Serves the given groups: all of them if it is central, or those of the worker that it lives in."""

    def __init__(
        self, pipeline: Pipeline, policy: Policy, index: int, groups: Sequence[int], generation: int = 0
    ) -> None:
        self._slots, self._weights = pipeline.slots, pipeline.weights
        self._deterministic, self._device = (
            pipeline.config.deterministic,
            torch.device(pipeline.config.device),
        )
        self._meter = pipeline.board.meter("inference", index)
        self._policy = policy.to(self._device).eval().requires_grad_(False)
        self._flat, self._version = FlatWeights(policy), -1
        self._incoming = Staging({"weights": ((self._flat.size,), "float32")}, self._device)
        self._noise = {
            group: torch.Generator(self._device).manual_seed(pipeline.seed(Stream.ACTIONS, group, generation))
            for group in (groups if self._deterministic else groups[:1])
        }

        # With rows laid end to end, one index reaches the cells of many requests.
        self._cells = {
            name: array.reshape(-1, *array.shape[2:]) for name, array in self._slots.arrays.items()
        }
        numbers = np.arange(len(self._cells["final"])).reshape(-1, self._slots.column_count)
        self._numbers = {  # of the cells, by group, slot and row
            group: [
                numbers[:, self._slots.columns(group, slot)].copy() for slot in range(self._slots.per_group)
            ]
            for group in groups
        }
        inputs = [*policy.layout.fields, *(("state", "final") if policy.state_size else ())]
        self._input_fields = {name: self._slots.fields[name] for name in inputs}
        most = sum(self._slots.widths[group] for group in groups)
        self._largest = Staging(stacked(self._input_fields, most), self._device)
        self._stagings = {most: self._largest}
        self._output_widths = [policy.layout.actions.size, 1, policy.state_size]
        self._outgoing = torch.empty(most, sum(self._output_widths), pin_memory=self._device.type == "cuda")

    def serve(self, requests: Sequence[Request]) -> None:
        """At most one request per group."""
        with self._meter, torch.inference_mode():
            if not self._deterministic:
                self._act(requests, self._weights.latest, next(iter(self._noise.values())))
                return
            for request in requests:  # alone, since a batch's size can change the last bit of a result
                version = self._slots.version_at_grant(request.group, request.number)
                self._act([request], version, self._noise[request.group])

    def _act(self, requests: Sequence[Request], version: int, noise: torch.Generator) -> None:
        if version != self._version:
            self._version = self._weights.read(version, self._incoming.arrays["weights"])
            self._flat.set(self._incoming.upload()["weights"])
        cells = np.concatenate(
            [self._numbers[group][number % self._slots.per_group][row] for group, number, row in requests]
        )
        staging = self._staging_for(len(cells))
        for name, array in staging.arrays.items():
            self._cells[name].take(cells, 0, array, "clip")  # any other mode copies twice

        action, log_prob, state = self._download(self._policy.act(staging.upload(), noise))

        self._cells["action"][cells] = action
        self._cells["log_prob"][cells] = log_prob
        self._cells["version"][cells] = self._version
        if state is not None:
            self._cells["state"][cells + self._slots.column_count] = state

    def _staging_for(self, count: int) -> Staging:
        if count not in self._stagings:
            self._stagings[count] = Staging(stacked(self._input_fields, count), self._device, self._largest)
        return self._stagings[count]

    def _download(self, decision: Decision) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """In one transfer, which is also the only wait for the device."""
        action, log_prob, state = decision
        if not action.is_cpu:
            packed = torch.cat([action, log_prob.unsqueeze(1), *([] if state is None else [state])], 1)
            action, log_prob, rest = self._outgoing[: len(packed)].copy_(packed).split(self._output_widths, 1)
            log_prob, state = log_prob.squeeze(1), None if state is None else rest
        return action.numpy(), log_prob.numpy(), None if state is None else state.numpy()
