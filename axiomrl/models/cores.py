"""Recurrent cores. State is one flat vector per column, and is zero when an episode starts."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from axiomrl.models.scan import Scanned
from axiomrl.models.unrolling import GRU_RECURRENCE, LSTM_RECURRENCE, Tensors, Unrolled


class Core(nn.Module):
    """A recurrent layer, whose whole state is one vector of `state_size` for each column.

    It is built as `core(features, size, **rnn_kwargs)`, from the widths of its input and of its output.
    """

    state_size: int

    def forward(self, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """One step: the output [B, size] and the next state [B, state_size]."""
        raise NotImplementedError

    def unroll(self, features: Tensor, state: Tensor, final: Tensor) -> Tensor:
        """Outputs [T, B, size] for features [T, B, F], from the state [B, state_size] before the first row.

        The state is cleared after each row that `final` [T, B] flags. Training calls this, so a subclass
        that can work in parallel over time overrides it.
        """
        if _is_built_in(self, features):
            return unroll_together([self], [features], [state], final)[0]
        return step_by_step(self, features, state, final)


class GRU(Core):
    def __init__(self, features: int, size: int) -> None:
        super().__init__()
        self.cell = nn.GRUCell(features, size)
        self.state_size = size

    def forward(self, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.cell(features, state)
        return hidden, hidden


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


class MinGRU(Core):
    """A GRU whose gates do not read its state, so that a parallel scan can train it (Feng et al. 2024)."""

    def __init__(self, features: int, size: int) -> None:
        super().__init__()
        self.gates = nn.Linear(features, 2 * size)
        self.state_size = size
        with torch.no_grad():  # its units start out remembering for 1 to 55 steps
            self.gates.bias[:size] = torch.linspace(2, -4, size)

    def forward(self, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        return _updated(self.gates(features), state)


def _updated(gates: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
    logit, candidate = gates.to(state.dtype).chunk(2, -1)
    hidden = torch.lerp(state, candidate, logit.sigmoid())
    return hidden, hidden


_RECURRENCES = {GRU: GRU_RECURRENCE, LSTM: LSTM_RECURRENCE}


def step_by_step(step: Callable[..., Tensors], features: Tensor, state: Tensor, final: Tensor) -> Tensor:
    """`Core.unroll` by a call of `step` for each row."""
    outputs = []
    for row, ended in zip(features.unbind(), final.unsqueeze(-1).unbind(), strict=True):
        output, state = step(row, state)
        state = state.masked_fill(ended, 0)
        outputs.append(output)
    return torch.stack(outputs)


def unroll_together(cores: Sequence[Core], features: Tensors, states: Tensors, final: Tensor) -> Tensors:
    """Each core's `unroll`. Built-in cores of one kind and size share the operations of every step."""
    groups = list(zip(cores, features, states, strict=True))
    if not _is_built_in(cores[0], features[0]) or len({(type(core), core.state_size) for core in cores}) > 1:
        return [core.unroll(inputs, state, final) for core, inputs, state in groups]
    if type(cores[0]) is MinGRU:
        given = [tensor for core, inputs, state in groups for tensor in (core.gates(inputs), state)]  # type: ignore[operator]
        return Scanned.apply(partial(_updated_in_turn, final), final, *given)
    given = [tensor for core, inputs, state in groups for tensor in (inputs, state, *core.parameters())]
    return Unrolled.apply(_RECURRENCES[type(cores[0])], partial(_stepped, cores, final), final, *given)


def _is_built_in(core: Core, features: Tensor) -> bool:
    """Whether our gradients are those of its steps. A subclass may step otherwise, and autocast does."""
    return type(core) in (GRU, LSTM, MinGRU) and not torch.is_autocast_enabled(features.device.type)


def _updated_in_turn(final: Tensor, given: Tensors) -> Tensors:
    """What `Scanned` makes of `given`, step by step."""
    return [step_by_step(_updated, *own, final) for own in zip(given[::2], given[1::2], strict=True)]


def _stepped(cores: Sequence[Core], final: Tensor, given: Tensors) -> Tensors:
    """What `Unrolled` makes of `given`, step by step."""
    outputs, tensors = [], iter(given)
    for core in cores:
        features, state = next(tensors), next(tensors)
        weights = {name: next(tensors) for name, _ in core.named_parameters()}
        outputs.append(step_by_step(partial(_step_with, core, weights), features, state, final))
    return outputs


def _step_with(core: Core, weights: dict[str, Tensor], features: Tensor, state: Tensor) -> Tensors:
    return torch.func.functional_call(core, weights, (features, state))
