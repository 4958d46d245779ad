"""Inference: answers many requests with one forward pass, and writes the actions into their slots."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from axiomrl.engine.actor import MakeActor
from axiomrl.engine.messages import Request
from axiomrl.engine.pipeline import Pipeline, Stream


class Inference:
    """Serves the groups of many workers if it is central, or else those of the worker that it lives in."""

    def __init__(self, pipeline: Pipeline, make_actor: MakeActor, index: int, generation: int = 0) -> None:
        self._slots, self._weights = slots, _ = pipeline.slots, pipeline.weights
        self._deterministic, self._version = pipeline.config.deterministic, -1
        self._meter = pipeline.board.meter("inference", index)
        self.groups = groups = pipeline.plan.groups_served_by(index)

        names = [*pipeline.source.layout.fields, *(("state", "final") if "state" in slots.fields else ())]
        devices = pipeline.config.inference_devices or (pipeline.config.device,)
        self._actor = make_actor(
            pipeline,
            {name: slots.fields[name] for name in names},
            sum(slots.widths[group] for group in groups),
            devices[index % len(devices)],
        )
        self._noise = {
            group: self._actor.noise(pipeline.seed(Stream.ACTIONS, group, generation))
            for group in (groups if self._deterministic else groups[:1])
        }

        # With rows laid end to end, one index reaches the cells of many requests.
        self._cells = {name: array.reshape(-1, *array.shape[2:]) for name, array in slots.arrays.items()}
        self._next_states = self._cells["state"][slots.column_count :] if "state" in slots.fields else None
        numbers = np.arange(len(self._cells["final"])).reshape(-1, slots.column_count)
        self._numbers = {  # of the cells, by group, slot and row
            group: [numbers[:, slots.columns(group, slot)].copy() for slot in range(slots.per_group)]
            for group in groups
        }

    def serve(self, requests: Sequence[Request]) -> None:
        """At most one request per group."""
        with self._meter:
            if not self._deterministic:
                self._act(requests, self._weights.latest, self._noise[self.groups[0]])
                return
            for request in requests:  # alone, since a batch's size can change the last bit of a result
                version = self._slots.version_at_grant(request.group, request.number)
                self._act([request], version, self._noise[request.group])

    def _act(self, requests: Sequence[Request], version: int, noise: Any) -> None:
        if version != self._version:
            self._version = self._weights.read(version, self._actor.weights)
            self._actor.use_weights()
        per_group = self._slots.per_group
        pieces = [self._numbers[group][number % per_group][row] for group, number, row in requests]
        cells = pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
        for name, array in self._actor.inputs(len(cells)).items():
            self._cells[name].take(cells, 0, array, "clip")  # any other mode copies twice

        action, log_prob, state = self._actor.act(len(cells), noise)

        where = slice(cells[0], cells[-1] + 1) if len(pieces) == 1 else cells
        self._cells["action"][where] = action
        self._cells["log_prob"][where] = log_prob
        self._cells["version"][where] = self._version
        if self._next_states is not None:
            self._next_states[where] = state
