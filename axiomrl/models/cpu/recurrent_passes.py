"""A GRU or an LSTM over whole trajectories on a CPU, with its gradient written out.

Only the state's own product has to go step by step. The inputs' product, the gates' slopes and the weights'
gradients are each worked out once, for all rows.

A pass is given the arguments of `Core.unroll` and then the cell's parameters. Before those comes `plain`, a
function that unrolls the core step by step, and which a second derivative goes through.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from axiomrl.models.cpu.dense import product, weight_gradient
from axiomrl.models.cpu.numpy_layers import gru_step

aten = torch.ops.aten


class GRUPass(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, plain: Callable[..., Tensor], features: Tensor, state: Tensor, final: Tensor, *cell: Tensor
    ) -> Tensor:
        input_weight, state_weight, input_bias, state_bias = cell
        rows, columns = final.shape
        size = state.shape[1]
        goes_on = (~final).unsqueeze(-1).to(state.dtype)
        gates = product(features.flatten(0, 1), input_weight, input_bias).view(rows, columns, 3, size)
        outputs, recalled = state.new_empty(rows, columns, size), state.new_empty(rows, columns, size)
        states = state.new_empty(rows + 1, columns, size)
        states[0] = state
        for row, own in enumerate(gates.transpose(1, 2)):  # which become the gates' values
            from_state = product(states[row], state_weight, state_bias).view(columns, 3, size).transpose(0, 1)
            recalled[row] = from_state[2]
            outputs[row] = gru_step(own, from_state, states[row], Tensor.sigmoid_, quick_tanh_)
            torch.mul(outputs[row], goes_on[row], out=states[row + 1])
        ctx.save_for_backward(features, state, final, *cell)
        ctx.plain = plain
        ctx.found = (gates, recalled, states[:-1], goes_on)
        return outputs

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            return plain_gradients(ctx, gradient)
        features, state, _, input_weight, state_weight, *_ = ctx.saved_tensors
        gates, recalled, states, goes_on = ctx.found
        reset, keep, fresh = gates.unbind(2)
        # Of an output, by what the state adds to each gate. Its row's gradient is multiplied in below.
        by_fresh = aten.tanh_backward(1 - keep, fresh)
        by_reset = aten.sigmoid_backward(by_fresh * recalled, reset)
        by_keep = aten.sigmoid_backward(states - fresh, keep)
        slopes = torch.stack([by_reset, by_keep, by_fresh * reset], 2)
        later = torch.zeros_like(state)
        for row in reversed(range(len(gates))):
            total = torch.addcmul(gradient[row], later, goes_on[row])
            by_fresh[row].mul_(total)
            later = product(slopes[row].mul_(total.unsqueeze(1)).flatten(1), state_weight.mT)
            later.addcmul_(total, keep[row])

        flat = slopes.flatten(2).flatten(0, 1)
        of_state_weight = weight_gradient(flat, states.flatten(0, 1), state_weight)
        of_state_bias = flat.sum(0)
        slopes[:, :, 2] = by_fresh  # what the inputs add does not pass the reset gate
        of_input_weight = weight_gradient(flat, features.flatten(0, 1), input_weight)
        of_input_bias = flat.sum(0)
        of_features = product(flat, input_weight.mT).view_as(features)
        return None, of_features, later, None, of_input_weight, of_state_weight, of_input_bias, of_state_bias


def plain_gradients(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    """A pass's gradients, worked out step by step, so that they have a derivative in turn."""
    given = ctx.saved_tensors
    wanted = [tensor for tensor in given if tensor.requires_grad]
    found = iter(torch.autograd.grad(ctx.plain(*given[:3]), wanted, gradient, create_graph=True))
    return None, *(next(found) if tensor.requires_grad else None for tensor in given)


def quick_tanh_(values: Tensor) -> None:
    """Works in place, and by way of the sigmoid, which torch has a faster kernel for."""
    values.mul_(2).sigmoid_().mul_(2).sub_(1)


class LSTMPass(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, plain: Callable[..., Tensor], features: Tensor, state: Tensor, final: Tensor, *cell: Tensor
    ) -> Tensor:
        input_weight, state_weight, input_bias, state_bias = cell
        rows, columns = final.shape
        size = state.shape[1] // 2
        goes_on = (~final).unsqueeze(-1).to(state.dtype)
        gates = product(features.flatten(0, 1), input_weight, input_bias + state_bias)
        gates = gates.view(rows, columns, 4, size)
        outputs, shown = state.new_empty(rows, columns, size), state.new_empty(rows, columns, size)
        hiddens, memories = state.new_empty(2, rows + 1, columns, size)
        hiddens[0], memories[0] = state.chunk(2, 1)
        for row, own in enumerate(gates):  # which become the gates' values
            write, keep, fresh, show = own.add_(product(hiddens[row], state_weight).view_as(own)).unbind(1)
            fresh.mul_(2)  # so that one sigmoid also gives its tanh
            own.sigmoid_()
            memory = torch.mul(keep, memories[row], out=shown[row]).addcmul_(write, fresh.mul_(2).sub_(1))
            torch.mul(memory, goes_on[row], out=memories[row + 1])
            quick_tanh_(memory)
            torch.mul(torch.mul(show, memory, out=outputs[row]), goes_on[row], out=hiddens[row + 1])
        ctx.save_for_backward(features, state, final, *cell)
        ctx.plain = plain
        ctx.found = (gates, shown, hiddens[:-1], memories[:-1], goes_on)
        return outputs

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            return plain_gradients(ctx, gradient)
        features, _, _, input_weight, state_weight, *_ = ctx.saved_tensors
        gates, shown, hiddens, memories, goes_on = ctx.found
        write, keep, fresh, show = gates.unbind(2)
        # Of the memory by the first three gates, and of the output by the last and by the memory.
        slopes = torch.empty_like(gates)
        aten.sigmoid_backward(fresh, write, grad_input=slopes[:, :, 0])
        aten.sigmoid_backward(memories, keep, grad_input=slopes[:, :, 1])
        aten.tanh_backward(write, fresh, grad_input=slopes[:, :, 2])
        aten.sigmoid_backward(shown, show, grad_input=slopes[:, :, 3])
        by_memory = aten.tanh_backward(show, shown)
        of_hidden, of_memory = torch.zeros(2, *gradient.shape[1:], dtype=gradient.dtype)
        for row in reversed(range(len(gates))):
            of_output = torch.addcmul(gradient[row], of_hidden, goes_on[row])
            of_memory.mul_(goes_on[row]).addcmul_(of_output, by_memory[row])
            slopes[row, :, :3].mul_(of_memory.unsqueeze(1))
            slopes[row, :, 3].mul_(of_output)
            of_hidden = product(slopes[row].flatten(1), state_weight.mT)
            of_memory.mul_(keep[row])

        flat = slopes.flatten(2).flatten(0, 1)
        of_input_weight = weight_gradient(flat, features.flatten(0, 1), input_weight)
        of_state_weight = weight_gradient(flat, hiddens.flatten(0, 1), state_weight)
        of_bias = flat.sum(0)
        of_features = product(flat, input_weight.mT).view_as(features)
        of_state = torch.cat([of_hidden, of_memory], 1)
        return None, of_features, of_state, None, of_input_weight, of_state_weight, of_bias, of_bias.clone()
