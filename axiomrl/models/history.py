"""The latest observations as a state that starts at zero, for callers that give one frame at a time."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from axiomrl.device.staging import Tensors
from axiomrl.envs.spaces.observations import ObservationPart


class History:
    """Its state [N, size] holds all frames but the newest, and then a 1 once the episode has begun."""

    def __init__(self, parts: Sequence[ObservationPart]) -> None:
        self.parts = [part for part in parts if part.history > 1]
        self._sizes = [(part.history - 1) * math.prod(part.frame) for part in self.parts]
        self.size = sum(self._sizes) + bool(self.parts)

    def push(self, frames: Tensors, state: Tensor) -> tuple[Tensors, Tensor]:
        """The rows with their parts stacked, and the next state."""
        if not self.parts:
            return frames, state
        *earlier, has_begun = state.split([*self._sizes, 1], 1)
        rows, kept = dict(frames), []
        for part, past in zip(self.parts, earlier, strict=True):
            newest = frames[part.field].flatten(1) if part.frame else frames[part.field][:, None]
            past = torch.where(has_begun > 0, past, newest.float().repeat(1, part.history - 1))
            stack = torch.cat([past.to(newest.dtype), newest], 1)
            rows[part.field] = stack.view(-1, *part.shape)
            kept.append(stack[:, newest.shape[1] :].float())
        return rows, torch.cat([*kept, torch.ones_like(has_begun)], 1)
