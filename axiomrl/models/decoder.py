"""From the policy's action rows to the env's values, in torch."""

import numpy as np
import torch
from torch import Tensor, nn

from axiomrl.envs.actions import ActionPart


class ActionDecoder(nn.Module):
    """Does what `ActionPart.decode` does, to the `span` of rows [N, action size] that holds that part."""

    numbers: Tensor

    def __init__(self, part: ActionPart, span: slice) -> None:
        super().__init__()
        self._part, self._span = part, span
        # float64 only where the space needs it, since some runtimes have none
        dtype = np.int64 if part.sizes else np.promote_types(part.dtype, np.float32)
        self.register_buffer("numbers", torch.from_numpy(np.stack(part.numbers).astype(dtype)))

    def forward(self, rows: Tensor) -> Tensor:
        values = self._part.env_values(rows[:, self._span].to(self.numbers.dtype), self.numbers, torch)
        return values.to(getattr(torch, self._part.dtype)).reshape(-1, *self._part.shape)
