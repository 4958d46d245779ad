"""Recurrent cores. State is one flat vector per column, and is zero when an episode starts."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from axiomrl.models.cpu.recurrent_passes import GRUPass, LSTMPass


class Core(nn.Module):
    """A recurrent layer, whose whole state is one vector of `state_size` for each column.

    It is built as `core(features, size)`, from the widths of its input and of its output.
    """

    state_size: int

    def forward(self, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """One step: the output [B, size] and the next state [B, state_size]."""
        raise NotImplementedError

    def unroll(self, features: Tensor, state: Tensor, final: Tensor) -> Tensor:
        """Outputs [T, B, size] for features [T, B, F], with the state cleared after each final row."""
        outputs = []
        for row, ended in zip(features.unbind(), final.unsqueeze(-1).unbind(), strict=True):
            output, state = self(row, state)
            state = state.masked_fill(ended, 0)
            outputs.append(output)
        return torch.stack(outputs)


class GRU(Core):
    def __init__(self, features: int, size: int) -> None:
        super().__init__()
        self.cell = nn.GRUCell(features, size)
        self.state_size = size

    def forward(self, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.cell(features, state)
        return hidden, hidden

    def unroll(self, features: Tensor, state: Tensor, final: Tensor) -> Tensor:
        if not features.is_cpu:  # a GPU has the whole cell as one kernel
            return super().unroll(features, state, final)
        return GRUPass.apply(super().unroll, features, state, final, *self.cell.parameters())


class LSTM(Core):
    """A long short-term memory, whose state is its output and then its cell."""

    def __init__(self, features: int, size: int) -> None:
        super().__init__()
        self.cell = nn.LSTMCell(features, size)
        self.state_size = 2 * size
        with torch.no_grad():  # start out remembering (Jozefowicz et al. 2015)
            self.cell.bias_hh[size : 2 * size] += 1

    def forward(self, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        hidden, memory = self.cell(features, state.chunk(2, -1))
        return hidden, torch.cat([hidden, memory], -1)

    def unroll(self, features: Tensor, state: Tensor, final: Tensor) -> Tensor:
        if not features.is_cpu:
            return super().unroll(features, state, final)
        return LSTMPass.apply(super().unroll, features, state, final, *self.cell.parameters())


CORES: dict[str, Callable[[int, int], Core]] = {"gru": GRU, "lstm": LSTM}
