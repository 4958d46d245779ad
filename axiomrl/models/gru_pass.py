"""A GRU over whole trajectories on a CPU, with its gradient written out.

Only the state's own product has to go step by step. The inputs' product, the gates' slopes and the weights'
gradients are each worked out once, for all rows.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from axiomrl.models.dense import product, weight_gradient
from axiomrl.models.gru_step import gru_step


class GRUPass(torch.autograd.Function):
    """Is given `plain`, which gives the same step by step; features, state and final as that takes them;
    and a GRUCell's parameters."""

    @staticmethod
    def forward(
        ctx: Any, plain: Callable[..., Tensor], features: Tensor, state: Tensor, final: Tensor, *cell: Tensor
    ) -> Tensor:
        input_weight, state_weight, input_bias, state_bias = cell
        (rows, columns), size = final.shape, state.shape[1]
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
        ctx.plain, ctx.found = plain, (gates, recalled, states[:-1], goes_on)
        return outputs

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            return plain_gradients(ctx, gradient)
        features, state, _, input_weight, state_weight, *_ = ctx.saved_tensors
        gates, recalled, states, goes_on = ctx.found
        reset, keep, fresh = gates.unbind(2)
        # Of an output, by what the state adds to each gate. Its row's gradient is multiplied in below.
        by_fresh = torch.ops.aten.tanh_backward(1 - keep, fresh)
        by_reset = torch.ops.aten.sigmoid_backward(by_fresh * recalled, reset)
        by_keep = torch.ops.aten.sigmoid_backward(states - fresh, keep)
        slopes = torch.stack([by_reset, by_keep, by_fresh * reset], 2)
        later = torch.zeros_like(state)
        for row in reversed(range(len(gates))):
            total = torch.addcmul(gradient[row], later, goes_on[row])
            by_fresh[row].mul_(total)
            later = product(slopes[row].mul_(total.unsqueeze(1)).flatten(1), state_weight.mT)
            later.addcmul_(total, keep[row])

        flat = slopes.flatten(2).flatten(0, 1)
        of_state_weight, of_state_bias = (
            weight_gradient(flat, states.flatten(0, 1), state_weight),
            flat.sum(0),
        )
        slopes[:, :, 2] = by_fresh  # what the inputs add does not pass the reset gate
        of_input_weight, of_input_bias = (
            weight_gradient(flat, features.flatten(0, 1), input_weight),
            flat.sum(0),
        )
        of_features = product(flat, input_weight.mT).view_as(features)
        return None, of_features, later, None, of_input_weight, of_state_weight, of_input_bias, of_state_bias


def plain_gradients(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    """A pass's, by way of single steps, so that they have a derivative in turn."""
    given = ctx.saved_tensors
    wanted = [each for each in given if each.requires_grad]
    found = iter(torch.autograd.grad(ctx.plain(*given[:3]), wanted, gradient, create_graph=True))
    return None, *(next(found) if each.requires_grad else None for each in given)


def quick_tanh_(values: Tensor) -> None:
    """In place, and by way of the sigmoid, which torch has a faster kernel for."""
    values.mul_(2).sigmoid_().mul_(2).sub_(1)
