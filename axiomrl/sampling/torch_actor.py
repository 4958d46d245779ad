"""The actor that runs the torch policy, on any device."""

from functools import partial

import torch
from torch import Tensor

from axiomrl.device.graphs import Graph
from axiomrl.device.staging import Staging
from axiomrl.envs.layout import Arrays, Fields
from axiomrl.learner.trainer import Job
from axiomrl.models.flat import FlatWeights
from axiomrl.models.numpy_policy.policy import Acted
from axiomrl.models.policy import Tensors
from axiomrl.sampling.actor import MakeActor, NumpyActor
from axiomrl.sampling.pipeline import Pipeline
from axiomrl.shared.memory import stacked

SMALLEST_GRAPH = 16  # rows; each further graph has twice as many


def actor_maker(pipeline: Pipeline, job: Job) -> MakeActor:
    """Unpickling it loads torch only if the actor needs that."""
    return NumpyActor if pipeline.make_numpy_policy else partial(TorchActor, job)


class TorchActor:
    def __init__(
        self, job: Job, pipeline: Pipeline, index: int, fields: Fields, most: int, device: str
    ) -> None:
        if not pipeline.config.serial:
            torch.set_num_threads(1)
        self._fields, self._most, self._device = fields, most, torch.device(device)
        self._policy = policy = job.make_policy(index).to(device).eval().requires_grad_(False)
        self._flat = FlatWeights(policy)
        self._incoming = Staging({"weights": ((self._flat.size,), "float32")}, self._device)
        self.weights = self._incoming.arrays["weights"]
        self._stagings = {most: Staging(stacked(fields, most), self._device)}
        self._action_size = policy.layout.actions.size
        width = self._action_size + 1 + policy.state_size
        self._outgoing = torch.empty(most, width, pin_memory=self._device.type == "cuda")
        self._graphs: dict[int, Graph] | None = {} if pipeline.config.cuda_graphs else None

    def use_weights(self) -> None:
        self._flat.set(self._incoming.upload()["weights"])

    def rng(self, seed: int) -> torch.Generator | None:
        if self._graphs is None:
            return torch.Generator(self._device).manual_seed(seed)
        torch.manual_seed(seed)
        return None

    def inputs(self, count: int) -> Arrays:
        if count not in self._stagings:
            largest = self._stagings[self._most]
            self._stagings[count] = Staging(stacked(self._fields, count), self._device, largest)
        return self._stagings[count].arrays

    @torch.no_grad()
    def act(self, count: int, rng: torch.Generator | None) -> Acted:
        rows = self._stagings[count].upload()
        packed = self._packed(rows, rng) if self._graphs is None else self._graph_for(count, rows)(rows)
        # One transfer, which is also the only wait for the device.
        results = self._outgoing[:count].copy_(packed[:count]).numpy()
        state = results[:, self._action_size + 1 :] if self._policy.state_size else None
        return results[:, : self._action_size], results[:, self._action_size], state

    def _packed(self, rows: Tensors, rng: torch.Generator | None = None) -> Tensor:
        action, log_prob, state = self._policy.act(rows, rng)
        return torch.cat([action, log_prob.unsqueeze(1), *([] if state is None else [state])], 1)

    def _graph_for(self, count: int, rows: Tensors) -> Graph:
        assert self._graphs is not None
        size = min(self._most, max(SMALLEST_GRAPH, 1 << (count - 1).bit_length()))
        if size not in self._graphs:
            # Padded with real rows, since zeros may lie outside the observation space.
            repeated = torch.arange(size, device=self._device) % count
            self._graphs[size] = Graph(self._packed, {name: each[repeated] for name, each in rows.items()})
        return self._graphs[size]
