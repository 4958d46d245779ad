"""GRUs or LSTMs over whole trajectories, with their gradients written out so as to take few operations.

Only the state's product and the gates go step by step, for K cells side by side. The inputs' product, the
gates' slopes and the weights' gradients are each worked out once, for all rows.

Tensors are [K, T, B, ...]. `gates` has four parts of the cells' size. The inputs' product is added to the
last ones, and the state's to the first. For an LSTM both fill all four. For a GRU they fill three, since its
reset gate scales the state's term of the candidate. Its parts are that term, reset, update and candidate.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

aten = torch.ops.aten
Tensors = Sequence[Tensor]


class Recurrence(NamedTuple):
    """The step-by-step parts of one kind of cell."""

    # (gates, state, state weight, goes_on) to the outputs, the hidden states before each row, and what else
    # `backward` needs. It leaves the gates' values in `gates`.
    forward: Callable[..., Tensors]
    # (the outputs' gradient, gates, state weight, goes_on, hidden states, the rest) to the gradients of the
    # gates and of the first state. It overwrites the outputs' gradient.
    backward: Callable[..., tuple[Tensor, Tensor]]


class Unrolled(torch.autograd.Function):
    """For each cell, `given` holds features, a state, and its four parameters in torch's order.

    `stepped` makes the same outputs of `given` by autograd's operations. A second derivative goes through it.
    """

    @staticmethod
    def forward(
        ctx: Any, recurrence: Recurrence, stepped: Callable[[Tensors], Tensors], final: Tensor, *given: Tensor
    ) -> tuple[Tensor, ...]:
        features, input_weights = given[::6], given[2::6]
        state, weight, input_bias, state_bias = (torch.stack(given[at::6]) for at in (1, 3, 4, 5))
        shift = 4 * weight.shape[2] - weight.shape[1]
        weight = weight.roll(shift, 1)
        bias = pad(input_bias, (shift, 0)) + pad(state_bias.roll(shift, 1), (0, shift))
        gates = bias[:, None, None].expand(-1, *final.shape, -1).clone(memory_format=torch.contiguous_format)
        for own, inputs, input_weight in zip(gates.flatten(1, 2), features, input_weights, strict=True):
            own[:, shift:].addmm_(inputs.flatten(0, 1), input_weight.mT)
        goes_on = (~final)[None, :, :, None].to(gates.dtype)
        outputs, *kept = recurrence.forward(gates, state, weight.mT, goes_on)
        ctx.recurrence, ctx.stepped, ctx.shift = recurrence, stepped, shift
        ctx.save_for_backward(*given, gates, weight, goes_on, *kept)
        return tuple(own.detach() for own in outputs)  # autograd lets nobody change a view in place

    @staticmethod
    def backward(ctx: Any, *of_outputs: Tensor) -> tuple[Tensor | None, ...]:
        saved, count, shift = ctx.saved_tensors, 6 * len(of_outputs), ctx.shift
        given, (gates, weight, goes_on, hiddens, *kept) = saved[:count], saved[count:]
        if torch.is_grad_enabled():
            return None, None, None, *differentiable_gradients(ctx.stepped, given, of_outputs)
        of_gates, of_states = ctx.recurrence.backward(
            torch.stack(of_outputs), gates, weight, goes_on, hiddens, *kept
        )
        gradients = []
        for own, of_state, hidden, inputs, input_weight in zip(
            of_gates.flatten(1, 2), of_states, hiddens.flatten(1, 2), given[::6], given[2::6], strict=True
        ):
            width, of_biases = len(input_weight), own.sum(0)
            gradients += [
                (own[:, shift:] @ input_weight).view(inputs.shape),
                of_state,
                own[:, shift:].mT @ inputs.flatten(0, 1),
                (own[:, :width].mT @ hidden).roll(-shift, 0),
                of_biases[shift:],
                of_biases[:width].roll(-shift),
            ]
        return None, None, None, *gradients


def differentiable_gradients(
    stepped: Callable[[Tensors], Tensors], given: Tensors, of_outputs: Tensors
) -> list[Tensor | None]:
    # Aliases, or a tensor that is given twice, or that another depends on, would get some gradient twice.
    aliases = [tensor.view_as(tensor) if tensor.requires_grad else tensor.detach() for tensor in given]
    outputs = stepped([alias.requires_grad_() for alias in aliases])
    return list(torch.autograd.grad(outputs, aliases, of_outputs, create_graph=True))


def _rows(*tensors: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Each row [K, B, ...] of them all."""
    return zip(*(tensor.unbind(1) for tensor in tensors), strict=True)


def _states(first: Tensor, rows: int) -> tuple[Tensor, Tensor]:
    """Room for the state before each row and after it, as two views that overlap."""
    states = first.new_empty(len(first), rows + 1, *first.shape[1:])
    states[:, 0] = first
    return states[:, :-1], states[:, 1:]


def _gru_forward(gates: Tensor, state: Tensor, weight: Tensor, goes_on: Tensor) -> Tensors:
    size = state.shape[2]
    hiddens, next_hiddens = _states(state, gates.shape[1])
    outputs = state.new_empty(hiddens.shape)
    parts = gates[..., : 3 * size], gates[..., size : 3 * size], *gates.chunk(4, 3)
    rows = _rows(*parts, hiddens, outputs, goes_on, next_hiddens)
    for from_state, switches, recalled, reset, update, candidate, hidden, output, mask, carried in rows:
        from_state.baddbmm_(hidden, weight)
        switches.sigmoid_()
        candidate.addcmul_(reset, recalled).tanh_()
        torch.lerp(candidate, hidden, update, out=output)
        torch.mul(output, mask, out=carried)
    return outputs, hiddens


def _gru_backward(
    of_outputs: Tensor, gates: Tensor, weight: Tensor, goes_on: Tensor, hiddens: Tensor
) -> tuple[Tensor, Tensor]:
    size = hiddens.shape[3]
    recalled, reset, update, candidate = gates.chunk(4, 3)
    # An output's slopes by the state that it keeps, and by the gates. The loop multiplies its gradient in.
    slopes = gates.new_empty(*gates.shape[:3], 5, size)
    by_hidden, by_recalled, by_reset, by_update, by_candidate = slopes.unbind(3)
    by_hidden.copy_(update)
    aten.tanh_backward(1 - update, candidate, grad_input=by_candidate)
    aten.sigmoid_backward(hiddens - candidate, update, grad_input=by_update)
    aten.sigmoid_backward(by_candidate * recalled, reset, grad_input=by_reset)
    torch.mul(by_candidate, reset, out=by_recalled)
    of_gates = slopes.flatten(3)[..., size:]
    rows = _rows(of_outputs, of_outputs.unsqueeze(3), goes_on, slopes, by_hidden, of_gates[..., : 3 * size])
    of_hidden = torch.zeros_like(hiddens[:, 0])
    for of_output, spread, mask, own_slopes, of_kept, of_product in reversed([*rows]):
        of_output.addcmul_(of_hidden, mask)
        own_slopes.mul_(spread)
        of_hidden = of_kept.baddbmm_(of_product, weight)
    return of_gates, of_hidden


def _lstm_forward(gates: Tensor, state: Tensor, weight: Tensor, goes_on: Tensor) -> Tensors:
    first_hidden, first_cell = state.chunk(2, 2)
    hiddens, next_hiddens = _states(first_hidden, gates.shape[1])
    cells, next_cells = _states(first_cell, gates.shape[1])
    outputs, candidates, squashed = (state.new_empty(hiddens.shape) for _ in range(3))
    parts = gates.chunk(4, 3)
    parts[1][:, 1:].masked_fill_(goes_on[:, :-1] == 0, -torch.inf)  # a shut forget gate clears the cell
    read = _rows(gates, *parts, hiddens, cells, goes_on)
    written = _rows(candidates, next_cells, squashed, outputs, next_hiddens)
    for (own, write, forget, raw, show, hidden, cell, mask), results in zip(read, written, strict=True):
        candidate, next_cell, shown, output, carried = results
        own.baddbmm_(hidden, weight)
        torch.tanh(raw, out=candidate)
        own.sigmoid_()  # of all four parts, which takes one operation
        torch.mul(forget, cell, out=next_cell).addcmul_(write, candidate)
        torch.mul(show, torch.tanh(next_cell, out=shown), out=output)
        torch.mul(output, mask, out=carried)
    return outputs, hiddens, cells, candidates, squashed


def _lstm_backward(
    of_outputs: Tensor, gates: Tensor, weight: Tensor, goes_on: Tensor, hiddens: Tensor, *kept: Tensor
) -> tuple[Tensor, Tensor]:
    cells, candidates, squashed = kept
    size = hiddens.shape[3]
    write, forget, _, show = gates.chunk(4, 3)
    # The next cell's slopes by the cell that it keeps and by three gates, and the output's by the fourth.
    slopes = gates.new_empty(*gates.shape[:3], 5, size)
    by_cell, by_write, by_forget, by_candidate, by_show = slopes.unbind(3)
    by_cell.copy_(forget)
    aten.sigmoid_backward(candidates, write, grad_input=by_write)
    aten.sigmoid_backward(cells, forget, grad_input=by_forget)
    aten.tanh_backward(write, candidates, grad_input=by_candidate)
    aten.sigmoid_backward(squashed, show, grad_input=by_show)
    by_next_cell = aten.tanh_backward(show, squashed)
    of_gates = slopes.flatten(3)[..., size:]
    of_hidden, of_cell = torch.zeros_like(hiddens[:, 0]), torch.zeros_like(hiddens[:, 0])
    of_next_cell = torch.empty_like(of_cell)
    spread = of_next_cell.unsqueeze(2)
    rows = _rows(of_outputs, goes_on, by_next_cell, slopes[..., :4, :], by_show, by_cell, of_gates)
    for of_output, mask, cell_slope, cell_slopes, show_slope, of_kept, of_product in reversed([*rows]):
        of_output.addcmul_(of_hidden, mask)
        torch.addcmul(of_cell, of_output, cell_slope, out=of_next_cell)
        cell_slopes.mul_(spread)
        show_slope.mul_(of_output)
        of_hidden, of_cell = of_product.bmm(weight), of_kept
    return of_gates, torch.cat([of_hidden, of_cell], 2)


GRU_RECURRENCE = Recurrence(_gru_forward, _gru_backward)
LSTM_RECURRENCE = Recurrence(_lstm_forward, _lstm_backward)
