"""Moves many arrays to the device in one transfer, each in its own dtype."""

import torch

from axiomrl.device.cuda import host_buffer, side_streams
from axiomrl.envs.spaces.layout import Fields
from axiomrl.shared.memory import block_size, carve, spans

Tensors = dict[str, torch.Tensor]


class Staging:
    """Fill `arrays`, then `upload`. On a CPU they are the tensors' own memory, and nothing is copied.

    Given a larger staging as `within`, it uses the start of that one's memory, and takes none of its own.
    """

    def __init__(self, fields: Fields, device: torch.device, within: "Staging | None" = None) -> None:
        size = block_size(fields)
        if within is None:
            self._host = host_buffer(size, dtype=torch.uint8, device=device)
            self._on_device = self._host.to(device)
        else:
            self._host, self._on_device = within._host[:size], within._on_device[:size]
        self.arrays = carve(self._host.numpy(), fields)
        where = spans(fields)
        self.tensors = {
            name: self._on_device[where[name]].view(getattr(torch, dtype)).view(shape)
            for name, (shape, dtype) in fields.items()
        }

    def upload(self) -> Tensors:
        """Starts the transfer. Do not write the arrays again until a result has come back from the device."""
        if not self._on_device.is_cpu:
            self._on_device.copy_(self._host, non_blocking=True)
        return self.tensors

    def upload_aside(self) -> Tensors:
        """Uploads on a stream of its own, which overlaps an update. Waits until the tensors are whole."""
        if not self._on_device.is_cuda:
            return self.upload()
        index = self._on_device.get_device()
        stream = side_streams(index).upload
        with torch.cuda.device(index), torch.cuda.stream(stream):  # this thread's current GPU may be another
            tensors = self.upload()
        stream.synchronize()
        return tensors
